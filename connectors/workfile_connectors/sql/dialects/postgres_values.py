"""Values of PostgreSQL's types, read in a form that can be written back.

Where Python's type would lose something or fail, a value stays in PostgreSQL's own text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any
from uuid import UUID

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types.string import TextLoader

from workfile_celery.sdk import ActionError
from workfile_connectors.sql import values
from workfile_connectors.sql.dialects import exact_json

DURATION = re.compile(r"-?P(?=.)(\d+D)?(T(?=.)(\d+H)?(\d+M)?([\d.]+S)?)?", re.ASCII)
_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?"
    r"(?:([-+]?)(\d+):(\d\d):(\d\d)(\.\d+)?)?"
)
_JSON_TYPES = ("json", "jsonb")
_TIME_TYPES = ("date", "time", "timetz", "timestamp", "timestamptz")


@dataclass(frozen=True)
class Type:
    """A type without its domains. For an array, `name` and `delimiter` are those of its elements."""

    name: str
    is_array: bool = False
    delimiter: str = ","

    @property
    def is_json(self) -> bool:
        return self.name in _JSON_TYPES and not self.is_array


def to_driver(value: Any, kind: Type) -> Any:
    """Return what the driver must send for a value to arrive in that type."""
    if value is None:
        return None
    if kind.is_array:
        return _array_text(value, kind) if isinstance(value, list) else to_driver(value, Type("text"))
    if kind.is_json:
        return exact_json.dump(value)
    if kind.name == "bytea":
        # PostgreSQL would read the backslashes of a text as escapes.
        data = value.encode() if isinstance(value, str) else values.as_bytes(value)
        if data is None:
            raise ActionError("sql.request", "A value for bytea must be text, or bytes as {base64}.")
        return "\\x" + data.hex()
    if kind.name == "hstore" and isinstance(value, dict):
        texts = {key: _element_text(to_driver(member, Type("text"))) for key, member in value.items()}
        return ",".join(f"{_element_text(key)}=>{text}" for key, text in texts.items())
    if kind.name == "interval" and isinstance(value, str) and DURATION.fullmatch(value) and value[0] == "-":
        # PostgreSQL takes a sign on each part, and none on the whole.
        return re.sub(r"[\d.]+", r"-\g<0>", value[1:])
    if isinstance(value, UUID | date):
        # Text has no type for the driver, so it also goes to a column of text.
        return str(value)
    return exact_json.dump(value) if isinstance(value, list | dict) else values.as_decimal(value)


def _array_text(items: list[Any], kind: Type) -> str:
    element = Type(kind.name)
    texts = (
        _array_text(item, kind)
        if isinstance(item, list) and not element.is_json
        else _element_text(to_driver(item, element))
        for item in items
    )
    return "{" + kind.delimiter.join(texts) + "}"


def _element_text(value: Any) -> str:
    if value is None:
        return "NULL"
    text = value if isinstance(value, str) else str(value).lower() if isinstance(value, int) else f"{value:f}"
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def register_loaders(connection: psycopg.Connection[Any]) -> None:
    register = connection.adapters.register_loader
    for kind in psycopg.postgres.types:
        if kind.name in _JSON_TYPES:
            register(kind.oid, _JsonLoader)
        elif kind.name in _TIME_TYPES:
            register(kind.oid, _TimeLoader)
        elif kind.name == "interval":
            register(kind.oid, _IntervalLoader)
        elif kind.name.endswith("range") or kind.name in ("inet", "cidr"):
            register(kind.oid, TextLoader)
        if kind.array_oid and psycopg.adapters.get_loader(kind.array_oid, Format.TEXT):
            register(kind.array_oid, _JsonArrayLoader if kind.name in _JSON_TYPES else _ArrayLoader)


def text_array_loader(context: AdaptContext) -> Callable[[bytes], Any]:
    """Return what reads an array of a type that the driver does not know, such as an enum."""
    return _ArrayLoader(psycopg.postgres.types["text"].array_oid, context).load


class _RefiningLoader(Loader):
    """A loader that can fall back on the driver's usual one, or on the text."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        self.text = TextLoader(oid, context).load
        self.usual = (psycopg.adapters.get_loader(oid, Format.TEXT) or TextLoader)(oid, context).load


class _JsonLoader(_RefiningLoader):
    def load(self, data: Buffer) -> Any:
        return exact_json.load(self.text(data))


class _TimeLoader(_RefiningLoader):
    """Python has no `infinity`, no 24:00, and no year before 1 or after 9999."""

    def load(self, data: Buffer) -> Any:
        try:
            value = self.usual(data)
            if isinstance(value, datetime) and value.tzinfo:
                value.astimezone(UTC)
        except (psycopg.DataError, NotImplementedError, OverflowError):
            return self.text(data)
        return value


class _IntervalLoader(Loader):
    """It gives ISO 8601 with months, days and hours apart: a month is not 30 days, nor a day 24 hours."""

    def load(self, data: Buffer) -> str:
        text = bytes(data).decode()
        if not (match := _INTERVAL.fullmatch(text)):
            return text
        years, months, days, sign, hours, minutes, seconds, fraction = match.groups("")
        sign = sign.strip("+")
        calendar = [f"{int(n)}{unit}" for n, unit in ((years, "Y"), (months, "M"), (days, "D")) if n]
        clock = [f"{sign}{int(n)}{unit}" for n, unit in ((hours, "H"), (minutes, "M")) if n.strip("0")]
        if seconds.strip("0") or fraction:
            clock.append(f"{sign}{int(seconds)}{fraction}S")
        if not calendar and not clock:
            return "PT0S"
        iso = "P" + "".join(calendar) + ("T" if clock else "") + "".join(clock)
        is_negative_duration = not years and not months and iso.count("-") == len(calendar + clock)
        return "-" + iso.replace("-", "") if is_negative_duration else iso


class _ArrayLoader(_RefiningLoader):
    # A list cannot say that its indexes start elsewhere than at 1.
    kept_as_text: tuple[bytes, ...] = (b"[",)

    def load(self, data: Buffer) -> Any:
        return self.text(data) if bytes(data[:2]).startswith(self.kept_as_text) else self.usual(data)


class _JsonArrayLoader(_ArrayLoader):
    # Nor can it tell a second dimension from elements that are lists.
    kept_as_text = (b"[", b"{{")
