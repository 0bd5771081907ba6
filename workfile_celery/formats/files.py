"""Reading definitions from disk, within a bound on their size."""

import os
import unicodedata
from pathlib import Path

from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Reporter
from workfile_celery.formats.text import UndecodableText, decode_text, normalise_text


class Unreadable(Exception):
    """Its text is the reason, such as "there is no such file"."""


def read_bounded(path: Path, limit_bytes: int, *, regular_only: bool = True) -> bytes:
    """At most one byte more than the limit. A pipe or device could block, so they are read only if asked."""
    try:
        if path.is_dir():
            raise Unreadable("it is a folder")
        if regular_only and path.exists() and not path.is_file():
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            return file.read(limit_bytes + 1)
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
        return os.path.realpath(path)
    except (OSError, ValueError):
        return str(path)


def display(path: Path | str) -> str:
    """A path as valid Unicode, whatever the locale made of its bytes."""
    try:
        return os.fsencode(path).decode(errors="replace")
    except UnicodeEncodeError:
        return str(path).encode(errors="replace").decode()


def stem_of(path: Path) -> str:
    # Some file systems store accents apart from their letters.
    return unicodedata.normalize("NFC", display(path.stem))
