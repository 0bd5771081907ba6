"""Durations as the specification writes them."""

import re
from datetime import timedelta
from typing import Final

from workfile_celery.plan import times
from workfile_celery.plan.values import Fault, Value

_DAY_MS: Final = 86_400_000
UNITS_MS: Final = {
    "days": _DAY_MS,
    "hours": 3_600_000,
    "minutes": 60_000,
    "seconds": 1_000,
    "milliseconds": 1,
}
_ISO: Final = re.compile(
    "P(?!$)(?:#Y)?(?:#M)?(?:#W)?(?:#D)?(?:T(?!$)(?:#H)?(?:#M)?(?:#S)?)?".replace(
        "#", r"(\d{1,15}(?:\.\d{1,9})?)"
    ),
    re.ASCII,
)
_ISO_UNITS_MS: Final = (365 * _DAY_MS, 30 * _DAY_MS, 7 * _DAY_MS, _DAY_MS, 3_600_000, 60_000, 1_000)
LONGEST_MS: Final = 1_000 * 365 * _DAY_MS


def duration(value: Value) -> str:
    return from_ms(to_ms(value))


def to_ms(value: Value) -> int:
    if type(value) is str and (parts := _ISO.fullmatch(value)):
        return round(sum(float(n) * unit for n, unit in zip(parts.groups("0"), _ISO_UNITS_MS, strict=True)))
    if type(value) is not dict or not value or value.keys() - UNITS_MS.keys():
        raise Fault(f"A duration is ISO 8601 text, or a map of {', '.join(UNITS_MS)}.")
    if not all(type(count) in (int, float) and count >= 0 for count in value.values()):
        raise Fault("The parts of a duration must be numbers that are not negative.")
    return round(sum(min(count, LONGEST_MS) * UNITS_MS[unit] for unit, count in value.items()))


def from_ms(span_ms: int) -> str:
    return times.format_duration(timedelta(milliseconds=min(span_ms, LONGEST_MS)))
