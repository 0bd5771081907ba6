"""Reading a file of lines, or standard input, one line at a time and as often as is needed."""

import io
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Final

from workfile_celery.cli.arguments import origin_of, too_large
from workfile_celery.engine.turns import Turn
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.files import Unreadable, explaining
from workfile_celery.formats.text import UndecodableText, decode_text
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Fault
from workfile_celery.runtime.views.history import read_turns
from workfile_celery.sdk.text import text_encoding

_CHUNK_BYTES: Final = 64 * 1024
# A line holds a value or two, in which one byte can be written as six.
_LINE_GROWTH: Final = 16
_LARGEST_TO_HOLD: Final = 16 * 1024 * 1024


class Lines:
    """Each line that is not blank, with its number. In UTF-8, a byte that is not stays as a surrogate."""

    def __init__(self, file: IO[bytes], origin: str, longest: int) -> None:
        self._file, self.origin, self._longest = file, origin, longest
        self.size = file.seek(0, io.SEEK_END)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Only one pass can be under way at a time."""
        encoding = text_encoding(os.pread(self._file.fileno(), 4, 0))
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        with open(self._file.fileno(), encoding=encoding, errors=errors, closefd=False) as text:
            text.seek(0)
            try:
                for number, line in enumerate(iter(lambda: text.readline(self._longest + 1), ""), start=1):
                    if len(line) > self._longest:
                        raise _too_long(f"{self.origin}:{number}", self._longest)
                    # Files that were joined have a byte order mark where each began.
                    if (line := line.removeprefix("\ufeff").removesuffix("\n")).strip():
                        yield number, line
            except UnicodeError:
                cause = f"The text begins as {encoding[:6].upper()} but is damaged or cut short"
                raise WorkfileError("document.syntax", f"{self.origin}: {cause}; save it as UTF-8.") from None

    def values(self) -> Iterator[tuple[int, Any]]:
        """Yield each line's number and JSON value. The first bad line is refused."""
        for number, line in self:
            try:
                if not line.isascii():
                    decode_text(line.encode(errors="surrogateescape"))
                yield number, strict_json(line)
            except UndecodableText as problem:
                raise WorkfileError(problem.code, f"{self.origin}:{number}: {problem.message}") from None
            except (ValueError, RecursionError, Fault):
                message = f"{self.origin}:{number}: This line is not JSON."
                raise WorkfileError("document.syntax", message) from None


class HistoryFile:
    """The turns of a history. A large one is read again for each pass."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._held = list(self._read()) if lines.size <= _LARGEST_TO_HOLD else None

    def __iter__(self) -> Iterator[Turn]:
        return self._read() if self._held is None else iter(self._held)

    def _read(self) -> Iterator[Turn]:
        return read_turns(self._lines.values(), self._lines.origin)


@contextmanager
def open_lines(name: str, limit_bytes: int, limits: Limits) -> Iterator[Lines]:
    """Open a file, or `-`. What has no size, as a pipe or a device, is first copied to a temporary file."""
    origin, longest = origin_of(name), limits.value_bytes * _LINE_GROWTH
    with ExitStack() as opened:
        try:
            with explaining():
                if name == "-":
                    file, is_regular = sys.stdin.buffer, False
                else:
                    path = Path(name).expanduser()
                    file = opened.enter_context(path.open("rb"))
                    is_regular = stat.S_ISREG(path.stat().st_mode) and path.stat().st_size > 0
                if not is_regular:
                    source, file = file, opened.enter_context(tempfile.TemporaryFile())
                    _copy(source, file, origin, limit_bytes, longest)
        except Unreadable as reason:
            raise WorkfileError("usage", f"{origin}: {reason}") from None
        lines = Lines(file, origin, longest)
        if lines.size > limit_bytes:
            raise too_large(origin, limit_bytes)
        yield lines


def _copy(source: IO[bytes], to: IO[bytes], origin: str, limit_bytes: int, longest: int) -> None:
    size = in_line = 0
    while chunk := source.read(_CHUNK_BYTES):
        size += len(chunk)
        in_line = 0 if b"\n" in chunk or b"\r" in chunk else in_line + len(chunk)
        if size > limit_bytes:
            raise too_large(origin, limit_bytes)
        if in_line > longest:
            raise _too_long(origin, longest)
        to.write(chunk)
    to.flush()


def _too_long(place: str, longest: int) -> WorkfileError:
    message = f"{place}: A line is longer than {longest} characters, which is more than any value needs."
    return WorkfileError("usage", f"{message} Each value goes on a line of its own.")
