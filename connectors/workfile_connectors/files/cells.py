"""The text of CSV cells as typed values. What could be read in two ways is refused."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

from workfile_celery.sdk import ActionError
from workfile_connectors.files.dates import DateColumn
from workfile_connectors.files.tables import Record, Table
from workfile_connectors.files.text import malformed
from workfile_connectors.files.titles import plain_name

Kind = Literal["string", "int", "number", "decimal", "bool", "uuid", "date", "timestamp"]
# Two more, for a database's columns: a time that may lack a zone, and a small number that may be a bool.
AnyKind = Kind | Literal["moment", "flag"]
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
# The commonest forms, which are read without the rest. Three places could be a group of thousands.
_DIGITS = re.compile(r"-?[0-9]{1,30}")
_USUAL = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,2}")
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
    check_columns(path, table, types)
    reader = RowReader(path, table, types, decimal, date_format)
    reader.survey(table.records)
    return list(map(reader.read, table.records))


def check_columns(path: str, table: Table, names: Iterable[str]) -> None:
    for column in names:
        if table.columns and column not in table.columns:
            message = f"{path} has no column {column}. Its header has: {', '.join(table.columns)[:500]}."
            raise ActionError("files.format", message)


class RowReader:
    """Reads a table's records, once `survey` has seen how each column writes its numbers and dates."""

    def __init__(
        self,
        path: str,
        table: Table,
        types: Mapping[str, AnyKind],
        decimal: Mark | None,
        date_format: str | None,
    ) -> None:
        self._path, self._columns = path, table.columns
        self._readers: dict[str, Callable[[str], Any]] = {}
        self._surveyed: dict[int, DateColumn | _NumberColumn] = {}
        for position, column in enumerate(table.columns):
            kind = types.get(column, "string")
            if kind in ("date", "timestamp", "moment"):
                dates = self._surveyed[position] = DateColumn(date_format)
                self._readers[column] = getattr(dates, f"read_{kind}")
            elif kind in ("int", "number", "decimal"):
                numbers = self._surveyed[position] = _NumberColumn(table.delimiter, decimal)
                self._readers[column] = getattr(numbers, f"read_{kind}")
            elif kind != "string":
                self._readers[column] = {"bool": _bool, "flag": _flag, "uuid": _uuid}[kind]

    @property
    def surveys(self) -> bool:
        """Whether `survey` goes through the records."""
        return bool(self._surveyed)

    def survey(self, records: Iterable[Record]) -> None:
        for record in records if self.surveys else ():
            for position, column in self._surveyed.items():
                column.see(record.cells[position].strip())

    def read(self, record: Record) -> dict[str, Any]:
        row: dict[str, Any] = dict(zip(self._columns, record.cells, strict=True))
        for column, read in self._readers.items():
            text = row[column].strip()
            try:
                row[column] = read(text) if text else None
            except ValueError as error:
                cause = f"{text[:40]!r} in the column {column} {error}"
                raise malformed(self._path, record.line, cause) from None
        return row


class _NumberColumn:
    """Reads one column's cells, with the decimal marks that fit all of it."""

    def __init__(self, delimiter: str, decimal: Mark | None) -> None:
        self._is_given = decimal is not None
        self._fitting: list[str] = [decimal] if decimal else list(_NUMBERS)
        # Where commas part the cells, a point is the usual decimal mark, until a number has a comma.
        self._marks = ["."] if delimiter == "," and not decimal else self._fitting
        self._is_usual = self._marks is not self._fitting

    def see(self, text: str) -> None:
        if self._is_given or _DIGITS.fullmatch(text):
            return
        if _USUAL.fullmatch(text):
            fitting = ["."]
        else:
            text = _plain_number(text)
            fitting = [mark for mark in _NUMBERS if _decimal(text, mark) is not None]
        if fitting:
            self._fitting = [mark for mark in self._fitting if mark in fitting]
            self._is_usual &= "," not in text
            self._marks = ["."] if self._is_usual else self._fitting

    def read_int(self, text: str) -> int | float:
        return int(text) if _DIGITS.fullmatch(text) else _number(_plain_number(text), self._marks, whole=True)

    def read_number(self, text: str) -> int | float:
        return _number(_plain_number(text), self._marks, whole=False)

    def read_decimal(self, text: str) -> Decimal:
        if self._marks == ["."] and _USUAL.fullmatch(text):
            return Decimal(text)
        return _exact(_plain_number(text), self._marks)


def _plain_number(text: str) -> str:
    """Return the text in ASCII digits, with `(5)` and `5-` as `-5`."""
    text = text.translate(_AS_ASCII)
    return f"-{found[1] or found[2]}" if (found := _ACCOUNTING_NEGATIVE.fullmatch(text)) else text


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


def _flag(text: str) -> int:
    return int(text) if _DIGITS.fullmatch(text) else _bool(text)
