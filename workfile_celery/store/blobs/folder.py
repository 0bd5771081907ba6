"""A namespace's folder in the blob store, through fsspec. A file in it is whole and durable, or absent."""

import functools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Final, TypeVar

from workfile_celery.errors import WorkfileError
from workfile_celery.store.blobs.loop import options_for_loop

T = TypeVar("T")

UNREACHABLE: Final = "blob.unreachable"
# Between the tries of a caller who waits for the blob store to come back.
BLOB_PAUSE_S: Final = 0.25
BLOCK_BYTES: Final = 8 * 1024 * 1024
# A decider waits for these with its run locked, so they must end well within a lease.
_S3_PATIENCE: Final = {"connect_timeout": 2, "read_timeout": 4, "retries": {"total_max_attempts": 1}}
_TRIES: Final = 2
_SLOWEST_BYTES_PER_S: Final = 200_000
_UNFINISHED: Final = "unfinished"


class BlobsUnreachable(WorkfileError):
    """The blob store did not answer, or is not the fleet's. That may pass."""


class Folder:
    """Paths are relative to it. Each call raises `FileNotFoundError`, or else `blob.unreachable`."""

    def __init__(self, url: str, namespace: str) -> None:
        # An action may change the working directory.
        url = url if "://" in url else str(Path(url).expanduser().absolute())
        self._url, self._namespace = url, namespace
        self._scheme = url.partition("://")[0] if "://" in url else "file"
        self.is_local = self._scheme in ("file", "local")
        self.address = _without_login(url)
        self._opened: tuple[int, Any, str] | None = None

    def size(self, path: str) -> int:
        return int(self._call(lambda system, root: system.info(f"{root}/{path}")["size"]))

    def read(self, path: str, start: int, end: int) -> bytes:
        return bytes(self._call(lambda system, root: system.cat_file(f"{root}/{path}", start=start, end=end)))

    def write(self, path: str, content: IO[bytes]) -> None:
        self._call(functools.partial(self._write, path, content), may_be_absent=False)

    def delete(self, path: str) -> None:
        """Delete the file, and what a crash has left of a write to it."""

        def delete(system: Any, root: str) -> None:
            left = [] if system.async_impl else system.glob(f"{root}/{_UNFINISHED}/{_last(path)}-*")
            for each in [*left, f"{root}/{path}"]:
                with suppress(FileNotFoundError):
                    system.rm_file(each)

        self._call(delete)

    def names_in(self, path: str) -> Iterator[str]:
        with suppress(FileNotFoundError):
            yield from map(_last, self._call(lambda system, root: system.ls(f"{root}/{path}", detail=False)))

    def _write(self, path: str, content: IO[bytes], system: Any, root: str) -> None:
        size, target = content.seek(0, os.SEEK_END), f"{root}/{path}"
        content.seek(0)
        if system.async_impl and size <= BLOCK_BYTES:
            system.pipe_file(target, content.read(), timeout=_upload_s(system, size))
            return
        if system.async_impl:
            # An object store shows nothing of an upload until it is committed.
            upload = system.open(target, "wb", block_size=BLOCK_BYTES, autocommit=False)
            try:
                shutil.copyfileobj(content, upload)
                upload.close()
                upload.commit()
            except BaseException:
                # Or closing it, as the garbage collector does, would go on with the upload.
                upload.closed = True
                with suppress(Exception):
                    upload.discard()
                raise
            return
        part, parent = f"{root}/{_UNFINISHED}/{_last(path)}-{uuid.uuid4().hex}", target.rpartition("/")[0]
        for folder in (f"{root}/{_UNFINISHED}", parent):
            system.makedirs(folder, exist_ok=True)
        try:
            with system.open(part, "wb") as file:
                shutil.copyfileobj(content, file)
            if self.is_local:
                _sync(part)
            system.mv(part, target)
        except BaseException:
            with suppress(Exception):
                system.rm_file(part)
            raise
        if self.is_local:
            # Any of the folders above may be new too.
            _sync(*Path(target).parents[: path.count("/") + 2])

    def _call(self, call: Callable[[Any, str], T], *, may_be_absent: bool = True) -> T:
        system, root = self._system()
        try:
            return call(system, root)
        except Exception as error:
            # Each of fsspec's back ends has exceptions of its own.
            if may_be_absent and isinstance(error, FileNotFoundError):
                raise
            cause = str(error).replace(self._url, self.address) or type(error).__name__
            message = f"The blob store at {self.address} cannot be used: {cause.rstrip('.')}."
            raise BlobsUnreachable(UNREACHABLE, message) from None

    def _system(self) -> tuple[Any, str]:
        """Return the file system and the folder's path. A forked process must make its own connections."""
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), *self._open()
        return self._opened[1:]

    def _open(self) -> tuple[Any, str]:
        import fsspec  # type: ignore[import-untyped]

        is_s3, options = self._scheme in ("s3", "s3a"), dict[str, Any]()
        if is_s3:
            options["config_kwargs"] = _S3_PATIENCE | fsspec.config.conf.get("s3", {}).get(
                "config_kwargs", {}
            )
        try:
            if fsspec.get_filesystem_class(self._scheme).async_impl:
                options |= options_for_loop()
            system, path = fsspec.url_to_fs(
                self._url, skip_instance_cache=True, use_listings_cache=False, **options
            )
        except (ImportError, ValueError) as error:
            advice = "Install workfile-celery[s3]." if is_s3 and isinstance(error, ImportError) else error
            message = f"This process cannot use WORKFILE_BLOB_URL, {self.address}. {advice}"
            raise WorkfileError("blob.unconfigured", message) from None
        except Exception as error:
            message = f"The blob store at {self.address} cannot be used: {type(error).__name__}."
            raise BlobsUnreachable(UNREACHABLE, message) from None
        if is_s3:
            system.retries = _TRIES
            # An open file sends its parts through this.
            system.call_s3 = functools.partial(system.call_s3, timeout=_upload_s(system, BLOCK_BYTES))
        return system, f"{path.rstrip('/')}/{self._namespace}"


def _upload_s(system: Any, size: int) -> float:
    """Return how long an upload may take. No timeout of the library's covers the sending of a body."""
    read_s: float = getattr(system, "config_kwargs", _S3_PATIENCE)["read_timeout"]
    return _TRIES * read_s + size / _SLOWEST_BYTES_PER_S


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _without_login(url: str) -> str:
    if "://" not in url:
        return url
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def _sync(*paths: str | Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
