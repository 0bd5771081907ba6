"""Values on their way into and out of a database."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from workfile_celery.sdk import ActionError


def to_parameter(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def from_column(value: Any) -> Any:
    match value:
        case None | str() | int() | timedelta():
            return value
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            return _exact(value)
        case datetime() if value.utcoffset() is not None:
            return value
        case date() | time():
            return value.isoformat()
        case bytes() | memoryview():
            return {"base64": base64.b64encode(value).decode()}
        case Mapping():
            return {str(key): from_column(member) for key, member in value.items()}
        case list() | tuple():
            return [from_column(item) for item in value]
    return str(value)


def _exact(number: Decimal) -> int | float | str:
    if number.is_finite() and number == number.to_integral_value():
        return int(number)
    if number.is_finite() and Decimal(repr(float(number))) == number:
        return float(number)
    return format(number, "f")


def check_columns(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ActionError(
                "sql.statement", f"Two columns of the result are named {name}. Rename one with AS."
            )


def to_row(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {name: from_column(value) for name, value in zip(names, values, strict=True)}


def weight_bytes(row: dict[str, Any]) -> int:
    return len(json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=str).encode()) + 1
