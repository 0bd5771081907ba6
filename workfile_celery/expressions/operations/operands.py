"""Taking operands apart. Only `json` data, or a plan that no checker wrote, can fail these checks."""

import math
from datetime import date, datetime, timedelta
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, Meter
from workfile_celery.plan import times
from workfile_celery.plan.typed import TIMES, DateText, typed
from workfile_celery.plan.values import Fault, Value, kind_of

_INT_BOUND: Final = 2**63


def wrong_kind(user: str, wanted: str, *given: Value) -> Fault:
    return Fault(f"`{user}` needs {wanted}, not {' and '.join(map(kind_of, given))}.")


def as_string(user: str, value: Value) -> str:
    if not isinstance(value, str):
        raise wrong_kind(user, "a string", value)
    return value


def as_list(user: str, value: Value) -> list[Value]:
    if type(value) is not list:
        raise wrong_kind(user, "a list", value)
    return value


def as_map(user: str, value: Value) -> dict[str, Value]:
    if type(value) is not dict:
        raise wrong_kind(user, "a map", value)
    return value


def as_int(user: str, value: Value) -> int:
    if type(value) is float and value.is_integer():
        return int(value)
    if type(value) is not int:
        raise wrong_kind(user, "an int", value)
    return value


def as_number(user: str, value: Value) -> int | float:
    if type(value) is int or type(value) is float:
        return value
    raise wrong_kind(user, "a number", value)


def as_date(meter: Meter, user: str, value: Value) -> date:
    if type(value) is not DateText and type(value) is not str:
        raise wrong_kind(user, "a date", value)
    meter.charge(CONVERSION)
    try:
        return (value if type(value) is DateText else DateText.parse(value)).python()
    except ValueError as error:
        raise Fault(f"`{user}` needs a date: {error}.") from None


def as_time(meter: Meter, user: str, value: Value) -> datetime | timedelta:
    """No text is both a timestamp and a duration, so a value says which it is."""
    if type(value) is not str and type(value) not in TIMES:
        raise wrong_kind(user, "a timestamp or a duration", value)
    meter.charge(CONVERSION + len(value))
    try:
        return times.parse_timestamp(value) if value[4:5] == "-" else times.parse_duration(value)
    except ValueError:
        raise Fault(f"`{user}` needs a timestamp or a duration, and the string is neither.") from None


def time_text(time: datetime | timedelta, *made_from: Value) -> str:
    """A time that is made from a Python one is typed too, and reaches Python as one."""
    if any(type(operand) in TIMES for operand in made_from):
        return typed(time) or ""
    return times.format_timestamp(time) if isinstance(time, datetime) else times.format_duration(time)


def time_kinds(*given: datetime | timedelta) -> str:
    return " and ".join("a timestamp" if isinstance(time, datetime) else "a duration" for time in given)


def in_range(number: int | float) -> int | float:
    if type(number) is int:
        if not -_INT_BOUND <= number < _INT_BOUND:
            raise Fault("The arithmetic goes beyond 64-bit integers.")
    elif not math.isfinite(number):
        raise Fault("The number is too large.")
    return number
