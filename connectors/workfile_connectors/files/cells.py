"""The text of CSV cells as typed values. What could be read in two ways is refused."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from workfile_celery.sdk import ActionError
from workfile_connectors.files.dates import DateColumn
from workfile_connectors.files.tables import Table
from workfile_connectors.files.text import malformed
from workfile_connectors.files.titles import plain_name

Kind = Literal["string", "int", "number", "decimal", "bool", "uuid", "date", "timestamp"]
Mark = Literal[".", ","]

_BOOLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SPACERS = " '\u00a0\u202f\u2019"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouper}{_SPACERS}][0-9]{{3}})+))"
        rf"(?:[{mark}](?P<fraction>[0-9]+))?(?P<exponent>[eE][+-]?[0-9]{{1,3}})?"
    )
    for mark, grouper in ((".", ","), (",", "."))
}
_LONGEST_NUMBER = 400
_SCIENTIFIC = "is in scientific notation, where a spreadsheet drops digits."
# The minus sign, and the full-width signs, marks and digits of East Asian keyboards.
_AS_ASCII = {0x2212: "-"} | {ord(character) + 0xFEE0: character for character in "+-.,0123456789"}
_UUID = re.compile(r"(?:urn:uuid:)?\{?([0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8})\}?")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([^+-]+)\)|([^+-]+)-")


def spelled_as(table: Table, names: Collection[str]) -> Table:
    """Give a column the spelling of one of `names`, if they differ only in case or in how words join."""
    columns = list(table.columns)
    for name in names:
        alike = [n for n, column in enumerate(columns) if column.casefold() == name.casefold()]
        alike = alike or [n for n, column in enumerate(columns) if plain_name(column) == plain_name(name)]
        if len(alike) == 1 and columns[alike[0]] not in names:
            columns[alike[0]] = name
    return replace(table, columns=columns)


def typed_rows(
    path: str, table: Table, types: Mapping[str, Kind], decimal: Mark | None, date_format: str | None
) -> list[Any]:
    rows: list[dict[str, Any]] = [dict(zip(table.columns, r.cells, strict=True)) for r in table.records]
    for column, kind in types.items():
        if table.columns and column not in table.columns:
            message = f"{path} has no column {column}. Its header has: {', '.join(table.columns)[:500]}."
            raise ActionError("files.format", message)
        if kind == "string":
            continue
        texts = [row[column].strip() for row in rows]
        read = _reader(kind, texts, table.delimiter, decimal, date_format)
        for row, record, text in zip(rows, table.records, texts, strict=True):
            try:
                row[column] = read(text) if text else None
            except ValueError as error:
                raise malformed(path, record.line, f"{text[:40]!r} in the column {column} {error}") from None
    return rows


def _reader(
    kind: Kind, texts: list[str], delimiter: str, decimal: Mark | None, date_format: str | None
) -> Callable[[str], Any]:
    if kind == "bool":
        return _bool
    if kind == "uuid":
        return _uuid
    if kind == "date":
        return DateColumn(texts, date_format).read_date
    if kind == "timestamp":
        return DateColumn(texts, date_format).read_timestamp
    marks: list[str] = [decimal] if decimal else _possible_marks([*map(_plain_number, texts)], delimiter)
    if kind == "decimal":
        return lambda text: _exact(_plain_number(text), marks)
    return lambda text: _number(_plain_number(text), marks, whole=kind == "int")


def _plain_number(text: str) -> str:
    """Return the text in ASCII digits, with `(5)` and `5-` as `-5`."""
    text = text.translate(_AS_ASCII)
    return f"-{found[1] or found[2]}" if (found := _ACCOUNTING_NEGATIVE.fullmatch(text)) else text


def _possible_marks(texts: list[str], delimiter: str) -> list[str]:
    """The decimal marks that fit the whole column."""
    numbers = [text for text in texts if any(_decimal(text, mark) is not None for mark in _NUMBERS)]
    fitting = [mark for mark in _NUMBERS if all(_decimal(text, mark) is not None for text in numbers)]
    # Where commas part the cells, a point is the usual decimal mark.
    if delimiter == "," and not any("," in text for text in numbers):
        return ["."]
    return fitting


def _decimal(text: str, mark: str) -> Decimal | None:
    found = _NUMBERS[mark].fullmatch(text) if len(text) < _LONGEST_NUMBER else None
    if found is None or not (found["whole"].strip("+-") or found["fraction"]):
        return None
    whole = re.sub("[^0-9+-]", "", found["whole"])
    return Decimal(f"{whole}.{found['fraction'] or ''}{found['exponent'] or ''}")


def _reading(text: str, marks: list[str]) -> Decimal:
    readings = {number for mark in marks or _NUMBERS if (number := _decimal(text, mark)) is not None}
    if not readings or not all(map(math.isfinite, readings)):
        raise ValueError("is not a plain number.")
    if len(readings) > 1:
        raise ValueError('depends on the decimal mark. Set `decimal` to "." or ",".')
    if not marks and re.search("[.,]", text):
        raise ValueError("is among numbers that use both decimal marks.")
    return readings.pop()


def _exact(text: str, marks: list[str]) -> Decimal:
    number = _reading(text, marks)
    # 1.5E-7 is how programs write a small decimal, and 1.23457E+11 has lost its last digits.
    if int(number.as_tuple().exponent) > 0 or "e+" in text.lower():
        raise ValueError(_SCIENTIFIC)
    if number.adjusted() < -_LONGEST_NUMBER:
        raise ValueError("has too many places.")
    return number


def _number(text: str, marks: list[str], *, whole: bool) -> int | float:
    number = _reading(text, marks)
    if whole and "e" in text.lower():
        raise ValueError(_SCIENTIFIC)
    if number == number.to_integral_value() and ("e" not in text.lower() or abs(number) < 2**53):
        return int(number)
    if whole:
        raise ValueError("is not a whole number.")
    return float(number)


def _uuid(text: str) -> UUID:
    if not (found := _UUID.fullmatch(text.lower())):
        raise ValueError("is not a uuid of 32 hexadecimal digits.")
    return UUID(found[1])


def _bool(text: str) -> bool:
    if text.lower() not in _BOOLS:
        raise ValueError("is not true, false, yes, no, 1 or 0.")
    return _BOOLS[text.lower()]
