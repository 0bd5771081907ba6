"""Reading definitions, within a bound on their size. Front ends reach the disk through this alone."""

import errno
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Reporter
from workfile_celery.formats.text import UndecodableText, decode_text, normalise_text

SUFFIXES: Final = (".yaml", ".yml", ".json")
_LARGEST_SETTING_BYTES: Final = 4 * 1024 * 1024


class Unreadable(Exception):
    """Its text is the reason, such as "there is no such file"."""


@dataclass(frozen=True)
class Sent:
    """What came with a definition: texts by normalised path, and each deployed workflow's plan by name."""

    texts: Mapping[str, str]
    deployed: Callable[[str], bytes | None]


# Not parameters, so that no front end can forget to pass them on.
_sent: ContextVar[Sent | None] = ContextVar("sent", default=None)
_read: ContextVar[dict[Path, bytes] | None] = ContextVar("read", default=None)


@contextmanager
def confined(to: Sent) -> Iterator[None]:
    """Within this, no other file exists, and the disk is not touched."""
    token = _sent.set(to)
    try:
        yield
    finally:
        _sent.reset(token)


def sent() -> Sent | None:
    return _sent.get()


@contextmanager
def recording() -> Iterator[dict[Path, bytes]]:
    """The files that are read within this, and not within a further one."""
    read: dict[Path, bytes] = {}
    token = _read.set(read)
    try:
        yield read
    finally:
        _read.reset(token)


def read_bounded(path: Path, limit_bytes: int, *, regular_only: bool = True) -> bytes:
    """At most one byte more than the limit. A pipe or device could block, so they are read only if asked."""
    if (given := sent()) is None:
        data = _read_from_disk(path, limit_bytes, regular_only)
    elif (text := given.texts.get(identity(path))) is not None:
        data = text.encode(errors="surrogatepass")[: limit_bytes + 1]
    else:
        raise Unreadable("it is not among the files that were sent with the definition")
    if (read := _read.get()) is not None:
        read[path] = data
    return data


def siblings(path: Path) -> list[Path]:
    """The other files of its folder."""
    try:
        found = [*map(Path, given.texts)] if (given := sent()) else [*path.parent.iterdir()]
    except (OSError, ValueError):
        return []
    return [other for other in found if other.parent == path.parent and other != path]


def _read_from_disk(path: Path, limit_bytes: int, regular_only: bool) -> bytes:
    with explaining():
        if regular_only and path.exists() and not (path.is_file() or path.is_dir()):
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            return file.read(limit_bytes + 1)


def read_setting(path: Path) -> bytes:
    """Return a file of settings or credentials, which may be a pipe. Raises `OSError`, also for its size."""
    with path.open("rb") as file:
        is_small = os.fstat(file.fileno()).st_size <= _LARGEST_SETTING_BYTES
        if is_small and len(data := file.read(_LARGEST_SETTING_BYTES + 1)) <= _LARGEST_SETTING_BYTES:
            return data
    raise OSError(errno.EFBIG, f"it is larger than {_LARGEST_SETTING_BYTES} bytes")


@contextmanager
def explaining() -> Iterator[None]:
    """Raise `Unreadable` for whatever keeps a file from being read."""
    try:
        yield
    except IsADirectoryError:
        raise Unreadable("it is a folder") from None
    except FileNotFoundError:
        raise Unreadable("there is no such file") from None
    except OSError as error:
        raise Unreadable((error.strerror or "the system refused").lower()) from None
    except ValueError:
        raise Unreadable("its name is not a valid path") from None


def read_source(data: bytes | str, reporter: Reporter) -> None:
    """Decode `data` as the reporter's source. Raises `Abandoned` if it is not text."""
    try:
        reporter.source = decode_text(data) if isinstance(data, bytes) else normalise_text(data)
    except UndecodableText as error:
        reporter.add_unseen(SYNTAX, error.message, error.line, error.column)
        raise Abandoned from None


def identity(path: Path) -> str:
    """The same text for every path to one file."""
    try:
        return os.path.normpath(path) if sent() else os.path.realpath(path)
    except (OSError, ValueError):
        return str(path)


def display(path: Path | str) -> str:
    """A path as valid Unicode, whatever the locale made of its bytes."""
    try:
        return os.fsencode(path).decode(errors="replace")
    except UnicodeEncodeError:
        return str(path).encode(errors="replace").decode()


def is_definition(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in SUFFIXES


def is_test(path: Path) -> bool:
    return is_definition(path) and path.stem.lower().endswith(".test")


def is_editor_schema(path: Path) -> bool:
    return path.name.lower().endswith(".schema.json")


def stem_of(path: Path) -> str:
    # Some file systems store accents apart from their letters.
    return unicodedata.normalize("NFC", display(path.stem))
