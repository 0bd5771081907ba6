"""The scalars that JSON lacks. Each is its own text, in a subclass of `str` that remembers its Python type.

So whatever writes JSON or text writes them rightly, and `type(value)` tells them from text that only looks
like one. No parser makes one from data: only Python code and a declared type do.
"""

import base64
import hashlib
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar, Final, Self
from urllib.parse import quote, unquote
from uuid import UUID

from workfile_celery.plan import decimals, times
from workfile_celery.plan.files import File, parts_of

_UUID: Final = re.compile(r"[0-9a-f]{8}(-?)(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}", re.ASCII | re.IGNORECASE)
_DATE: Final = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


class Typed(str):
    """Make one with `typed`, or with a subclass's `of` or `parse`. Its constructor checks nothing."""

    __slots__ = ()
    # Part of the stored format.
    tag: ClassVar[str]
    noun: ClassVar[str]

    def python(self) -> Any:
        raise NotImplementedError

    def stored(self) -> str:
        """Return the ASCII text from which `restore` makes it again."""
        return str.__str__(self)

    @classmethod
    def restore(cls, stored: str) -> Self:
        return cls(stored)

    def untyped(self) -> str | int | float:
        return str(self)


class DecimalText(Typed):
    """`19.90`. It is a number in the language, where the others are also strings."""

    __slots__ = ()
    tag, noun = "decimal", "a decimal"

    @classmethod
    def of(cls, number: Decimal) -> Self:
        return cls(decimals.format_decimal(number))

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls.of(decimals.parse_decimal(text))

    def python(self) -> Decimal:
        return Decimal(self)


class Numeric(Decimal):
    """A `Decimal` from a source that has one type for all exact numbers, as SQL does.

    A workflow gets a decimal, unless its schema says `number` or `int` there and that holds the same value.
    """

    __slots__ = ()


class NumericText(DecimalText):
    """A `Numeric` on its way to a conformer, which makes it a decimal or a number."""

    __slots__ = ()
    tag = "numeric"

    def untyped(self) -> str | int | float:
        """Return the int or the float that equals it, or its text if there is none."""
        whole, _, fraction = self.partition(".")
        if not fraction.strip("0"):
            return int(whole)
        return float(self) if Decimal(repr(float(self))) == self.python() else str(self)


class UuidText(Typed):
    __slots__ = ()
    tag, noun = "uuid", "a uuid"

    @classmethod
    def of(cls, id: UUID) -> Self:
        return cls(UUID.__str__(id))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not _UUID.fullmatch(text):
            raise ValueError("a uuid is 32 hexadecimal digits, such as 123e4567-e89b-12d3-a456-426614174000")
        return cls.of(UUID(text))

    def python(self) -> UUID:
        return UUID(self)


class DateText(Typed):
    __slots__ = ()
    tag, noun = "date", "a date"

    @classmethod
    def of(cls, day: date) -> Self:
        return cls(date.isoformat(day))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not _DATE.fullmatch(text):
            raise ValueError("a date is a year, month and day, such as 2026-01-31")
        try:
            return cls.of(date.fromisoformat(text))
        except ValueError:
            raise ValueError("the calendar has no such day") from None

    def python(self) -> date:
        return date.fromisoformat(self)


class TimestampText(Typed):
    """A `timestamp` that was a `datetime`. Its text is in UTC, and Python gets its own offset back."""

    tag, noun = "timestamp", "a timestamp"
    _with_offset: str

    @classmethod
    def of(cls, moment: datetime) -> Self:
        try:
            text = cls(times.format_timestamp(moment.astimezone(UTC)))
        except OverflowError:
            raise ValueError("the time is out of range") from None
        text._with_offset = datetime.isoformat(moment)
        return text

    def python(self) -> datetime:
        return datetime.fromisoformat(self._with_offset)

    def stored(self) -> str:
        return self._with_offset

    @classmethod
    def restore(cls, stored: str) -> Self:
        return cls.of(datetime.fromisoformat(stored))


class DurationText(Typed):
    """A `duration` that was a `timedelta`."""

    __slots__ = ()
    tag, noun = "duration", "a duration"

    def python(self) -> timedelta:
        return times.parse_duration(self)


class NaiveText(Typed):
    __slots__ = ()
    tag, noun = "naive", "a datetime without a time zone"

    def python(self) -> datetime:
        return datetime.fromisoformat(self)


class TimeText(Typed):
    __slots__ = ()
    tag, noun = "time", "a time of day"

    def python(self) -> time:
        return time.fromisoformat(self)


class BytesText(Typed):
    """Its text is base64."""

    __slots__ = ()
    tag, noun = "bytes", "bytes"

    def python(self) -> bytes:
        return base64.b64decode(self)


class FileText(Typed):
    """A `file`. Its text describes it, and is the same only for the same content, name and type.

    No text is ever parsed as one, so whoever has seen the text cannot thereby read the content.
    """

    tag, noun = "file", "a file"
    key: str
    name: str
    size: int
    type: str

    @classmethod
    def of(cls, file: File) -> Self:
        key, name, size, kind = parts_of(file)
        text = cls(f"{name} ({kind}, {size} bytes, {hashlib.sha256(key.encode()).hexdigest()[:24]})")
        text.key, text.name, text.size, text.type = key, name, size, kind
        return text

    def python(self) -> File:
        return File(_key=self.key, name=self.name, size=self.size, type=self.type)

    def stored(self) -> str:
        # The store finds a record's blobs by the key that follows the tag.
        return f"{self.key} {self.size} {self.type} {quote(self.name)}"

    @classmethod
    def restore(cls, stored: str) -> Self:
        key, size, kind, name = stored.split(" ")
        return cls.of(File(_key=key, name=unquote(name), size=int(size), type=kind))


class Numeral(float):
    """A number with a fraction, as JSON or YAML text wrote it, on its way to a conformer.

    That makes it a decimal with those digits where one is declared, and a plain float anywhere else.
    """

    __slots__ = ("digits",)
    tag: ClassVar = "numeral"

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __reduce__(self) -> tuple[type["Numeral"], tuple[str]]:
        return Numeral, (self.digits,)

    def stored(self) -> str:
        return self.digits

    @classmethod
    def restore(cls, stored: str) -> Self:
        return cls(stored)


TYPED: Final[frozenset[type[Typed]]] = frozenset(
    {
        DecimalText,
        NumericText,
        UuidText,
        DateText,
        TimestampText,
        DurationText,
        NaiveText,
        TimeText,
        BytesText,
        FileText,
    }
)
# What an operation on strings takes.
STRINGS: Final = frozenset({str, *TYPED} - {DecimalText, NumericText, FileText})
# The language also holds these two types as plain text.
TIMES: Final = (TimestampText, DurationText)
BY_TAG: Final[dict[str, type[Typed] | type[Numeral]]] = {
    **{kind.tag: kind for kind in TYPED},
    Numeral.tag: Numeral,
}


def typed(value: object) -> Typed | None:
    """Return a Python value as its typed text, or None if it has none. Raises `ValueError` out of bounds."""
    match value:
        case Numeric():
            return NumericText.of(value)
        case Decimal():
            return DecimalText.of(value)
        case UUID():
            return UuidText.of(value)
        case datetime():
            is_naive = value.utcoffset() is None
            return NaiveText(datetime.isoformat(value)) if is_naive else TimestampText.of(value)
        case date():
            return DateText.of(value)
        case timedelta():
            return DurationText(times.format_duration(value))
        case time():
            return TimeText(time.isoformat(value))
        case bytes():
            return BytesText(base64.b64encode(value).decode())
        case File():
            return FileText.of(value)
    return None


def to_python(value: Any, keep: tuple[type[Typed], ...] = ()) -> Any:
    """Return a copy with a `Decimal`, `UUID`, `date` and so on for each typed part.

    Those of the kinds in `keep` become plain text instead.
    """
    kind = type(value)
    if kind is dict:
        return {key: to_python(member, keep) for key, member in value.items()}
    if kind is list:
        return [to_python(item, keep) for item in value]
    if kind in TYPED:
        return value.untyped() if kind in keep else value.python()
    return float(value) if kind is Numeral else value


def untyped(value: Any) -> Any:
    """Return a copy that is JSON and no more, in which each typed part is its text."""
    return to_python(value, _ALL)


_ALL: Final = tuple(TYPED)
