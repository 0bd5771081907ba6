"""The lines of a text file of any size, read in bounded memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Final, cast

from workfile_celery.sdk import ActionError, Context, File, text_encoding
from workfile_connectors.files import text

LONGEST_ROW: Final = 4 * 1024 * 1024
# No decoder gives half of a surrogate pair, so one can mark the line on which decoding failed.
_UNDECODED: Final = "\udfff"
_NOT_TEXT: Final = re.compile(f"[\0{_UNDECODED}]")
codecs.register_error("workfile.mark", lambda error: (_UNDECODED, cast("UnicodeDecodeError", error).end))


class Lines:
    """Each keeps its line end. `read_bytes` says how far into the file they have got."""

    def __init__(self, name: str, stream: IO[bytes], encoding: str) -> None:
        self._name, self._stream, self._encoding = name, stream, encoding

    @property
    def read_bytes(self) -> int:
        return self._stream.tell()

    def __iter__(self) -> Iterator[str]:
        try:
            yield from self._decoded(self._unpacked())
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise ActionError("files.format", f"{self._name} is gzip that is damaged or cut short.") from None

    def _unpacked(self) -> IO[bytes]:
        is_packed = _start_of(self._stream).startswith(b"\x1f\x8b")
        return cast("IO[bytes]", gzip.GzipFile(fileobj=self._stream)) if is_packed else self._stream

    def _decoded(self, stream: IO[bytes]) -> Iterator[str]:
        text.refuse_archive(self._name, start := _start_of(stream))
        encoding = text_encoding(start, self._encoding)
        reader = io.TextIOWrapper(stream, encoding, "workfile.mark", newline="")
        try:
            number = 0
            while line := reader.readline(LONGEST_ROW + 1):
                number += 1
                if found := _NOT_TEXT.search(line):
                    cause = text.BINARY if found[0] == "\0" else text.not_in(encoding.removesuffix("-sig"))
                    raise text.malformed(self._name, number, cause)
                if len(line) > LONGEST_ROW:
                    raise too_long(self._name, number)
                # DOS ends a file with a character of its own.
                line = line.removesuffix("\x1a")
                yield line.removeprefix("\ufeff") if number == 1 else line
        finally:
            # Otherwise it would close the stream, which is its opener's to close.
            if not stream.closed:
                reader.detach()


def _start_of(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    return start


def too_long(name: str, line: int) -> ActionError:
    message = f"{name}, line {line}: A row has more than {LONGEST_ROW} characters, or a quote is left open."
    return ActionError("files.too_large", message, details={"line": line})


@contextmanager
def lines_of(ctx: Context, file: File, encoding: str) -> Iterator[Lines]:
    """The lines can be gone through again, one pass after the other."""
    with ctx.open_file(file) as stream:
        yield Lines(file.name, stream, encoding)
