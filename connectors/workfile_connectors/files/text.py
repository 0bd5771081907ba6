"""Bytes as text, and text as JSON."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from workfile_celery.sdk import ActionError, Numeral, decode_text

LINE_END = re.compile(r"\r\n|\r|\n")
BINARY = "It holds a NUL, so it is binary, or needs `encoding: utf-16-le` or `utf-16-be`."


def malformed(path: str, line: int, cause: str) -> ActionError:
    return ActionError("files.format", f"{path}, line {line}: {cause}", details={"line": line})


def encoding_problem(encoding: str) -> str | None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        return "The encoding is not known. Some that are: utf-8, utf-16, cp1252, shift_jis."
    return None


def refuse_archive(path: str, start: bytes) -> None:
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ActionError(
            "files.format", f"{path} is a workbook or an archive, not text. Save it as CSV, or unpack it."
        )


def not_in(encoding: str) -> str:
    return f"It is not {encoding} text. Set `encoding`: Excel on Western Windows saves cp1252."


def decode(path: str, content: bytes, encoding: str) -> str:
    """A byte order mark outranks `encoding`."""
    refuse_archive(path, content)
    try:
        text = decode_text(content, encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        cause = not_in(error.encoding if error.encoding.startswith("utf") else encoding)
        raise malformed(path, error.object.count(b"\n", 0, error.start) + 1, cause) from None
    if "\0" in text:
        raise malformed(path, text.count("\n", 0, text.index("\0")) + 1, BINARY)
    return text


@contextmanager
def encoding_as(text: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        message = f"{encoding} has no character U+{ord(text[error.start]):04X}. Use utf-8."
        raise ActionError("files.format", message) from None


def encode(text: str, encoding: str) -> bytes:
    with encoding_as(text, encoding):
        return text.encode(encoding)


def _finite(text: str) -> float:
    if not math.isfinite(number := Numeral(text)):
        raise ValueError("It holds NaN or infinity")
    return number


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("An object has the same key twice")
    return members


def parse_json(path: str, text: str, first_line: int = 1, advice: str = "") -> Any:
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_members)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = f"It is not JSON at column {error.colno} ({error.msg}).{advice}"
        raise malformed(path, first_line + error.lineno - 1, cause) from None
    except UnicodeError:
        raise malformed(path, first_line, "It holds half of a surrogate pair.") from None
    except RecursionError:
        raise malformed(path, first_line, "It is nested too deeply.") from None
    except ValueError as error:
        raise malformed(path, first_line, f"{str(error).partition(':')[0]}.") from None
    return value


def parse_json_lines(path: str, text: str) -> list[Any]:
    return [value for _, value in json_lines(path, LINE_END.split(text.removesuffix("\x1a")))]


def json_lines(path: str, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each line that is not blank."""
    advice = " JSON Lines has one whole value on each line."
    for number, line in enumerate(lines, 1):
        # Files that were joined keep the byte order mark of each.
        if (bare := line.removeprefix("\ufeff").rstrip("\r\n")).strip():
            yield number, parse_json(path, bare, number, advice)


def format_json_lines(rows: Iterable[Any]) -> str:
    text = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    # Some readers end a line at these too.
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
