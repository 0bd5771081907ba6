"""Values on their way into and out of a database."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal
from typing import Any
from uuid import UUID

from workfile_celery.sdk import ActionError, File, Numeric, as_json

# A workflow's integers end at 4,200 digits, and its decimals at 1,000.
MOST_DIGITS = 4_000
_MOST_DECIMAL_DIGITS = 1_000
# The thread's own context belongs to the project's code, and may round.
_FLOAT_DIGITS = Context(prec=17)
_BYTES_KEYS = ({"base64"}, {"base64", "filename", "content_type"})


def from_workflow(value: Any) -> Any:
    """Return an argument as JSON in which decimals, uuids and dates keep their types."""
    match value:
        case None | str() | int() | float() | Decimal() | UUID():
            return value
        case dict():
            return {key: from_workflow(member) for key, member in value.items()}
        case list():
            return [from_workflow(item) for item in value]
        case bytes():
            return from_column(value)
        case File():
            raise ActionError(
                "sql.request", "A file is no value for a column. To load its rows, use sql.load."
            )
    return value if type(value) is date else as_json(value)


def is_typed(value: Any) -> bool:
    return isinstance(value, Decimal | UUID | date)


def as_bytes(value: Any) -> bytes | None:
    """Return the bytes that a `{base64}` or a webhook's file stands for, or None for any other value."""
    if isinstance(value, dict) and value.keys() in _BYTES_KEYS and isinstance(value["base64"], str):
        with suppress(ValueError):
            return base64.b64decode(value["base64"], validate=True)
    return None


def as_decimal(value: Any) -> Any:
    """Return a float as the decimal that it prints as, so that sums and columns of money keep its digits."""
    if not isinstance(value, float) or repr(value) == "-0.0":
        return value
    return Decimal(repr(value)).normalize(_FLOAT_DIGITS)


def as_dashless(value: Any) -> Any:
    """Return a uuid as a `char(32)` column holds it, which is Django's where a database has no such type."""
    return value.hex if isinstance(value, UUID) else value


def from_column(value: Any) -> Any:
    match value:
        case None | str() | int() | timedelta() | UUID():
            return value
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            text = format(value, "f")
            digits = len(text.lstrip("-").replace(".", ""))
            return Numeric(value) if value.is_finite() and digits <= _MOST_DECIMAL_DIGITS else text
        case datetime():
            return value.isoformat() if value.utcoffset() is None else value
        case date():
            return value
        case time():
            return value.isoformat()
        case bytes() | memoryview():
            return {"base64": base64.b64encode(value).decode()}
        case Mapping():
            return {str(key): from_column(member) for key, member in value.items()}
        case list() | tuple():
            return [from_column(item) for item in value]
    return str(value)


def check_columns(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ActionError(
                "sql.statement", f"Two columns of the result are named {name}. Rename one with AS."
            )


def to_row(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {name: from_column(value) for name, value in zip(names, values, strict=True)}


def weight_bytes(row: dict[str, Any]) -> int:
    return (
        len(json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace"))
        + 1
    )
