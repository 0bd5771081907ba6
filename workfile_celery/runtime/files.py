"""The content of files in the blob store, and what keeps a sensitive one sensitive."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, BinaryIO

from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.scrubbing import Scrubber
from workfile_celery.sdk.errors import FileError
from workfile_celery.sdk.files import CHUNK_BYTES, Contents, Sink
from workfile_celery.store.store import Store


class StoredContents:
    """What is written belongs to `run`. Without one it is kept for a day, for a run to take it."""

    def __init__(self, store: Store, run: str | None = None) -> None:
        self._store, self._run = store, run

    def writing(self) -> AbstractContextManager[Sink]:
        # What the content is, and which workflow will be given it, is not known yet.
        return self._store.blobs.writer(self._run, sensitive=self._store.codec.has_key)

    def reading(self, key: str) -> BinaryIO:
        return self._store.blobs.open(key)


class AttemptContents:
    """Contents for an action: a failure is a `FileError`, and the scrubber learns what is sensitive."""

    def __init__(self, contents: Contents, scrubber: Scrubber) -> None:
        self._contents, self._scrubber = contents, scrubber

    @contextmanager
    def writing(self) -> Iterator[Sink]:
        with ExitStack() as stack:
            with _as_the_action_sees_it():
                sink = stack.enter_context(self._contents.writing())
            # What the action's own code raises here is no failure of the store's.
            yield (watched := _WatchedSink(sink, self._scrubber))
            with _as_the_action_sees_it():
                stack.close()
        if watched.holds_a_secret:
            self._scrubber.withhold_file(sink.key)

    def reading(self, key: str) -> BinaryIO:
        self._scrubber.note_reading(key)
        with _as_the_action_sees_it():
            return io.BufferedReader(_Reader(self._contents.reading(key)), CHUNK_BYTES)


class _WatchedSink:
    def __init__(self, sink: Sink, scrubber: Scrubber) -> None:
        self._sink, self._sought = sink, scrubber.sought_in_files()
        self.holds_a_secret = self._sought is None
        self._overlap_bytes = max(map(len, self._sought or ()), default=0)
        self._tail = b""

    @property
    def key(self) -> str:
        return self._sink.key

    def write(self, data: bytes, /) -> None:
        if self._sought and not self.holds_a_secret:
            window = self._tail + data.lower()
            self.holds_a_secret = any(secret in window for secret in self._sought)
            self._tail = window[-self._overlap_bytes :]
        with _as_the_action_sees_it():
            self._sink.write(data)


class _Reader(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _as_the_action_sees_it():
            return int(self._stream.readinto(buffer))

    def close(self) -> None:
        self._stream.close()
        super().close()


@contextmanager
def _as_the_action_sees_it() -> Iterator[None]:
    try:
        yield
    except (WorkfileError, OSError) as error:
        raise _as_file_error(error) from None


def _as_file_error(error: WorkfileError | OSError) -> FileError:
    if isinstance(error, OSError):
        return FileError("blob.unreachable", f"The worker cannot keep a file: {error.strerror}.", True)
    if error.code in ("blob.missing", "blob.corrupt", "blob.unconfigured", "deployment.secret_key"):
        return FileError(error.code, error.message)
    return FileError("blob.unreachable", error.message, True)
