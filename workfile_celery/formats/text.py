"""Bytes as people save them, to text."""

import codecs

from workfile_celery.errors import WorkfileError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class UndecodableText(WorkfileError):
    """`line` and `column`, counted from 1, are those of the first bad byte."""

    def __init__(self, cause: str, line: int, column: int) -> None:
        super().__init__("document.syntax", cause)
        self.line = line
        self.column = column


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark. Every line end becomes a line feed."""
    encoding = _encoding(data)
    if encoding.startswith("utf-32"):
        raise UndecodableText("The text is encoded as UTF-32; save it as UTF-8.", 1, 1)
    try:
        return normalise_text(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = normalise_text(data[: error.start].decode(encoding))
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise UndecodableText(_cause(data[error.start : error.start + 1], encoding), line, column) from None


def normalise_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte of each ASCII character. UTF-8 text has none.
    high_first, low_first = data[:256:2].count(0), data[1:256:2].count(0)
    if max(high_first, low_first) * 8 > len(data[:256]) and len(data) % 2 == 0:
        return "utf-16-be" if high_first > low_first else "utf-16-le"
    return "utf-8"


def _cause(byte: bytes, encoding: str) -> str:
    if encoding != "utf-8":
        return "The text begins as UTF-16 but is damaged or cut short; save it as UTF-8."
    character = byte.decode("cp1252", errors="ignore")
    guess = f", where it is `{character}`" if character else ""
    return (
        f"The byte 0x{byte.hex().upper()} is not UTF-8. The text looks like Windows-1252 (ANSI){guess}; "
        "save it as UTF-8."
    )
