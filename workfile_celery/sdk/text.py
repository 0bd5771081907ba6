"""Bytes as text."""

import json
from typing import Final

_MARKED: Final = ("utf-8-sig", "utf-16", "utf-32")


def decode_text(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """Return the text, without its byte order mark, which outranks `encoding`.

    With neither, it is in the encoding that JSON and YAML tell from its first bytes: UTF-8, or else UTF-16
    or UTF-32. Raises `UnicodeDecodeError`, unless `errors` names another of Python's handlers.
    """
    return data.decode(text_encoding(data, encoding), errors)


def text_encoding(start: bytes, encoding: str | None = None) -> str:
    """Return the encoding in which `decode_text` reads bytes that begin with these four."""
    found = json.detect_encoding(start)
    return found if encoding is None or found in _MARKED else encoding
