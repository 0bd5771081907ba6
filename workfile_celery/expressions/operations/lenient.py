"""Operations that take operands of any kind, for source formats whose expressions never fault on a type."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Final

from workfile_celery.expressions.cost import Meter
from workfile_celery.plan import times
from workfile_celery.plan.typed import STRINGS, DecimalText
from workfile_celery.plan.values import Value

_NUMBERS: Final = (int, float)


def _truthy(meter: Meter, value: Value) -> bool:
    """False for null, false, zero and the empty string."""
    return type(value) in (list, dict) or bool(value.python() if type(value) is DecimalText else value)


def _compare(meter: Meter, left: Value, right: Value) -> int | None:
    """-1, 0 or 1 for two numbers, two timestamps or two other strings. Null for any other pair."""
    if DecimalText in (kinds := {type(left), type(right)}) and kinds <= {DecimalText, *_NUMBERS}:
        left, right = Decimal(str(left)), Decimal(str(right))
    elif kinds <= STRINGS:
        meter.scan(left)
        with suppress(ValueError):
            left, right = times.parse_timestamp(left), times.parse_timestamp(right)
    elif type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        return None
    return int(left > right) - int(left < right)


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {"truthy": _truthy, "compare": _compare}
