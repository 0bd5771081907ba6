"""Making files, and reading them, on whatever keeps their content."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO, Final, Protocol

from workfile_celery.plan.files import OCTETS, File, key_of

CHUNK_BYTES: Final = 256 * 1024
_LONGEST_NAME: Final = 255
# Control characters, halves of surrogate pairs, and the marks that make `a.fdp.exe` look like a PDF.
_UNUSABLE: Final = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MEDIA_TYPE: Final = re.compile(r"[a-z0-9][\w!#$&^.+-]{0,126}/[a-z0-9][\w!#$&^.+-]{0,126}", re.ASCII)
_OWN_TYPES: Final = {
    **dict.fromkeys(("jsonl", "ndjson"), "application/x-ndjson"),
    "gz": "application/gzip",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
}


class Sink(Protocol):
    """Takes a file's content. `key` is known once its block has ended."""

    @property
    def key(self) -> str: ...

    def write(self, data: bytes, /) -> object: ...


class Contents(Protocol):
    """Where the content of files is kept."""

    def writing(self) -> AbstractContextManager[Sink]: ...

    def reading(self, key: str) -> BinaryIO: ...


class FileWriter(io.BufferedIOBase):
    """A binary stream that cannot seek. `file` is what was written, once the `with` block has ended."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._pending = bytearray()
        self._size = 0
        self._file: File | None = None

    @property
    def file(self) -> File:
        if self._file is None:
            raise RuntimeError("A file is complete only after its `with` block has ended without an error.")
        return self._file

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any, /) -> int:
        if self.closed:
            raise ValueError("The file is closed.")
        view = memoryview(data).cast("B")
        for start in range(0, len(view), CHUNK_BYTES):
            self._pending += view[start : start + CHUNK_BYTES]
            if len(self._pending) >= CHUNK_BYTES:
                self._pass_on()
        self._size += len(view)
        return len(view)

    def _pass_on(self) -> None:
        self._write(bytes(self._pending))
        self._pending.clear()


@contextmanager
def creating(contents: Contents, name: str, type: str | None) -> Iterator[FileWriter]:
    name = file_name(name)
    kind = media_type(name, type)
    with contents.writing() as sink, FileWriter(sink.write) as writer:
        yield writer
        writer._pass_on()
    writer._file = File(_key=sink.key, name=name, size=writer._size, type=kind)


def opened(contents: Contents, file: File) -> BinaryIO:
    if not isinstance(file, File):
        raise TypeError(f"Only a File can be opened, not a {type(file).__name__}.")
    return contents.reading(key) if (key := key_of(file)) else io.BytesIO()


def file_name(given: str) -> str:
    """Return the last part of a path, in a form that is safe in a folder and in a header."""
    name = _UNUSABLE.sub("_", re.split(r"[/\\]", given)[-1]).strip()
    # The end is kept, for its extension.
    name = name.encode()[-_LONGEST_NAME:].decode(errors="ignore")
    return name if name.strip(".") else "file"


def media_type(name: str, given: str | None) -> str:
    """Return `given` without its parameters or, if it says nothing, the type that goes with the name."""
    import mimetypes

    bare = re.split("[;,]", given or "")[0].strip().lower()
    if _MEDIA_TYPE.fullmatch(bare) and not bare.endswith("/octet-stream"):
        return bare
    guessed, compression = mimetypes.guess_type(f"/{name}")
    return _OWN_TYPES.get(name.rpartition(".")[2].lower()) or (None if compression else guessed) or OCTETS
