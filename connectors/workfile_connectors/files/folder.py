"""All access to the disk, confined to the connection's folder."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from workfile_celery.sdk import ActionError, UnknownOutcome, project_folder
from workfile_connectors.files.connection import FilesConnection

MOST_FILES_LISTED = 100_000
_CODES = {
    errno.ENOENT: "files.not_found",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "files.denied"),
    **dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG), "files.path"),
}
# Control characters, and the surrogates that stand for bytes which are not UTF-8.
_UNUSABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Found:
    """With a `problem`, it is a file or subfolder that cannot be used, and `path` only shows which."""

    path: str
    status: os.stat_result
    problem: str | None = None


def path_problem(path: str) -> str | None:
    if _UNUSABLE.search(path):
        return "The path holds a line break or another control character."
    if path.startswith("/") or ".." in path.split("/"):
        return "A path is relative to the connection's folder, and cannot hold `..`."
    return None


def tidy(path: str) -> str:
    return str(PurePosixPath(path))


@contextmanager
def _reporting(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        code = _CODES.get(error.errno or 0, "files.io")
        raise ActionError(code, f"{path}: {error.strerror}.", retryable=code == "files.io") from None


class Folder:
    def __init__(self, connection: FilesConnection) -> None:
        self._connection = connection
        self._root = Path(os.path.realpath(project_folder() / connection.folder))
        with _reporting("The connection's folder"):
            if not self._root.is_dir():
                # It may be a mount that is away.
                raise ActionError("files.folder", f"The folder {self._root} does not exist.", retryable=True)

    def read(self, path: str) -> bytes:
        with self.opened(path) as file:
            return read_whole(path, file, self._connection.max_bytes)

    @contextmanager
    def opened(self, path: str) -> Iterator[BinaryIO]:
        with _reporting(path), self._parent(path) as (parent, name):
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                _check_regular(path, os.fstat(descriptor))
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    yield file
            finally:
                os.close(descriptor)

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        """A reader sees the old file or the new one, whole, even after a crash."""
        self._check_writable()
        with _reporting(path), self._parent(path, create=True) as (parent, name):
            draft, mode = f".workfile-{secrets.token_hex(8)}.tmp", None
            with suppress(FileNotFoundError):
                old = os.stat(name, dir_fd=parent, follow_symlinks=False)
                _check_regular(path, old)
                mode = old.st_mode & 0o777
            try:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb"
                ) as file:
                    if mode is not None:
                        os.fchmod(file.fileno(), mode)
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=parent)
                raise
            _make_durable(parent, path)

    def delete(self, path: str) -> None:
        self._check_writable()
        with (
            _reporting(path),
            suppress(FileNotFoundError),
            self._parent(path, follow=False) as (parent, name),
        ):
            os.unlink(name, dir_fd=parent)
            _make_durable(parent, path)

    def find(self, folder: str, pattern: str, recursive: bool, *, with_unusable: bool = False) -> list[Found]:
        """Regular files, by path. Links are passed over, and so are hidden names unless `pattern` is one.

        `with_unusable` adds the names that no path can hold, and the subfolders that may not be listed.
        """
        found: list[Found] = []
        pending: list[tuple[PurePosixPath, os.stat_result | None]] = [(PurePosixPath(folder), None)]
        while pending:
            here, subfolder = pending.pop()
            try:
                for name, status in self._list(here):
                    hidden = name.startswith(".")
                    is_entered = stat.S_ISDIR(status.st_mode) and recursive and not hidden
                    is_wanted = stat.S_ISREG(status.st_mode) and hidden == pattern.startswith(".")
                    if not (is_entered or (is_wanted and fnmatchcase(name, pattern))):
                        continue
                    if _UNUSABLE.search(name):
                        found += [_misnamed(here / name, status)] * with_unusable
                    elif is_entered:
                        pending.append((here / name, status))
                    else:
                        found.append(Found(str(here / name), status))
                    if len(found) > MOST_FILES_LISTED:
                        raise ActionError("files.too_large", f"More than {MOST_FILES_LISTED} files match.")
            except ActionError as error:
                if subfolder and with_unusable and error.code == "files.denied":
                    found.append(
                        Found(str(here), subfolder, f"A subfolder cannot be listed. {error.message}")
                    )
                elif not (subfolder and error.code == "files.not_found"):  # It may vanish while it is listed.
                    raise
        return sorted(found, key=lambda file: file.path)

    def _list(self, folder: PurePosixPath) -> Iterator[tuple[str, os.stat_result]]:
        with _reporting(str(folder)), self._open(self._resolve(str(folder))) as descriptor:
            yield from _entries(descriptor)

    def _check_writable(self) -> None:
        if self._connection.read_only:
            raise ActionError("files.denied", "The connection is read_only.")

    def _resolve(self, path: str) -> tuple[str, ...]:
        if problem := path_problem(path):
            raise ActionError("files.path", problem)
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._root):
            raise ActionError("files.path", f"{path} follows a link out of the connection's folder.")
        return real.relative_to(self._root).parts

    @contextmanager
    def _parent(self, path: str, *, create: bool = False, follow: bool = True) -> Iterator[tuple[int, str]]:
        if problem := path_problem(path):
            raise ActionError("files.path", problem)
        folder, _, name = path.rpartition("/")
        parts = self._resolve(path) if follow else (*self._resolve(folder), name)
        if name in ("", ".") or not parts:
            raise ActionError("files.path", f"The path '{path}' does not end in a file's name.")
        with self._open(parts[:-1], create=create) as descriptor:
            yield descriptor, parts[-1]

    @contextmanager
    def _open(self, parts: tuple[str, ...], *, create: bool = False) -> Iterator[int]:
        """Part by part, so that a link made since the path was resolved is not followed."""
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                        os.fsync(descriptor)
                outer = descriptor
                descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
                os.close(outer)
            yield descriptor
        finally:
            os.close(descriptor)


def read_whole(name: str, stream: BinaryIO, limit_bytes: int) -> bytes:
    if len(content := stream.read(limit_bytes + 1)) > limit_bytes:
        limit = f"{limit_bytes} bytes (the connection's max_bytes)"
        raise ActionError("files.too_large", f"{name} is larger than {limit}.")
    return content


def _entries(descriptor: int) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(descriptor) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry.name, entry.stat(follow_symlinks=False)


def _misnamed(path: PurePosixPath, status: os.stat_result) -> Found:
    shown = _UNUSABLE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", str(path))
    return Found(shown, status, f"The name {shown} is not UTF-8, or holds a control character. Rename it.")


def _check_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise ActionError("files.path", f"{path} is not a regular file.")


def _make_durable(parent: int, path: str) -> None:
    try:
        os.fsync(parent)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
            raise UnknownOutcome(f"{path} was changed, but may not be on disk: {error.strerror}.") from None
