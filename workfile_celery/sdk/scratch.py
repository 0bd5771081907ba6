"""The content of a test's files, in a temporary folder that goes with the process."""

import functools
import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, Final

from workfile_celery.sdk.errors import FileError


class _Sink:
    def __init__(self, draft: IO[bytes]) -> None:
        self._draft, self._digest = draft, hashlib.sha256()

    @property
    def key(self) -> str:
        return f"scratch-{self._digest.hexdigest()}"

    def write(self, data: bytes, /) -> None:
        self._draft.write(data)
        self._digest.update(data)


class Scratch:
    @functools.cached_property
    def _folder(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="workfile-files-")

    @contextmanager
    def writing(self) -> Iterator[_Sink]:
        with tempfile.TemporaryDirectory(dir=self._folder.name) as drafts:
            with (path := Path(drafts, "draft")).open("wb") as draft:
                yield (sink := _Sink(draft))
            path.replace(Path(self._folder.name, sink.key))

    def reading(self, key: str) -> BinaryIO:
        try:
            return Path(self._folder.name, Path(key).name).open("rb")
        except FileNotFoundError:
            raise FileError("blob.missing", "This test does not have the content of the file.") from None


SCRATCH: Final = Scratch()
