"""Arithmetic on numbers and times."""

import decimal
import math
import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, ITEM, VISIT, Meter
from workfile_celery.expressions.operations import exact
from workfile_celery.expressions.operations.operands import (
    as_int,
    as_list,
    as_number,
    as_time,
    in_range,
    time_kinds,
    time_text,
    wrong_kind,
)
from workfile_celery.plan.typed import STRINGS, DecimalText, DurationText
from workfile_celery.plan.values import Fault, Value

_NUMBERS: Final = (int, float)
# No float has a digit further than this from the decimal point.
_MAX_DIGITS: Final = 400


def _numbers(symbol: str, left: Value, right: Value) -> tuple[int | float, int | float]:
    if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        raise wrong_kind(symbol, "two numbers", left, right)
    return in_range(left), in_range(right)


def _has_decimal(left: Value, right: Value) -> bool:
    return type(left) is DecimalText or type(right) is DecimalText


def _add(meter: Meter, left: Value, right: Value) -> Value:
    kind = type(left)
    if kind in _NUMBERS and type(right) in _NUMBERS:
        return in_range(in_range(left) + in_range(right))
    if _has_decimal(left, right):
        return exact.calculate(meter, "+", left, right)
    if DurationText in (kind, type(right)) and str not in (kind, type(right)):
        return _on_times(meter, "+", left, right)
    if not (kind is type(right) is list or (kind in STRINGS and type(right) in STRINGS)):
        raise wrong_kind("+", "two numbers, two strings or two lists", left, right)
    meter.charge((len(left) + len(right)) * (ITEM if kind is list else 1))
    return left + right


def _on_times(meter: Meter, symbol: str, left: Value, right: Value) -> Value:
    operands = as_time(meter, symbol, left), as_time(meter, symbol, right)
    try:
        return time_text((operator.add if symbol == "+" else operator.sub)(*operands), left, right)
    except TypeError:
        raise Fault(f"`{symbol}` cannot take {time_kinds(*operands)}.") from None
    except OverflowError:
        raise Fault("The time is out of range.") from None


def _subtract(meter: Meter, left: Value, right: Value) -> Value:
    if type(left) in STRINGS and type(right) in STRINGS:
        return _on_times(meter, "-", left, right)
    if _has_decimal(left, right):
        return exact.calculate(meter, "-", left, right)
    if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
        raise wrong_kind("-", "two numbers or two times", left, right)
    return in_range(in_range(left) - in_range(right))


def _multiply(meter: Meter, left: Value, right: Value) -> Value:
    if _has_decimal(left, right):
        return exact.calculate(meter, "*", left, right)
    return in_range(operator.mul(*_numbers("*", left, right)))


def _divide(meter: Meter, left: Value, right: Value) -> Value:
    if _has_decimal(left, right):
        return exact.calculate(meter, "/", left, right)
    dividend, divisor = _numbers("/", left, right)
    if divisor == 0:
        raise Fault("Division by zero.")
    return in_range(dividend / divisor)


def _remainder(meter: Meter, left: Value, right: Value) -> Value:
    if _has_decimal(left, right):
        return exact.calculate(meter, "%", left, right)
    dividend, divisor = _numbers("%", left, right)
    if divisor == 0:
        raise Fault("Division by zero.")
    remainder = abs(dividend) % abs(divisor)
    return -remainder if dividend < 0 else remainder


def _as_duration(meter: Meter, user: str, value: Value) -> timedelta:
    span = as_time(meter, user, value)
    if isinstance(span, datetime):
        raise Fault(f"`{user}` needs a duration, not a timestamp.")
    return span


def _signed(
    user: str, change: Callable[[Value], Value], change_exactly: Callable[[decimal.Decimal], decimal.Decimal]
) -> Callable[[Meter, Value], Value]:
    def run(meter: Meter, value: Value) -> Value:
        if type(value) in STRINGS:
            try:
                return time_text(change(_as_duration(meter, user, value)), value)
            except OverflowError:
                raise Fault("The time is out of range.") from None
        if type(value) is DecimalText:
            return exact.decimal_text(change_exactly(exact.as_decimal(meter, user, value)))
        return in_range(change(as_number(user, value)))

    return run


def _whole(user: str, rounding: Callable[[Value], int]) -> Callable[[Meter, Value], Value]:
    def run(meter: Meter, value: Value) -> Value:
        if type(value) is DecimalText:
            return in_range(rounding(exact.as_decimal(meter, user, value)))
        return value if type(value) is int else in_range(rounding(as_number(user, value)))

    return run


def _round(meter: Meter, value: Value, *how: Value) -> Value:
    """`how` is the places, and a rule for which the default takes halves away from zero.

    A float is judged by the decimal digits that it is written with.
    """
    places = as_int("round", how[0]) if how else 0
    rule = exact.rounding_rule(how[1]) if len(how) > 1 else decimal.ROUND_HALF_UP
    if type(value) is DecimalText:
        result = exact.rounded(exact.as_decimal(meter, "round", value), places, rule)
        return exact.decimal_text(result) if how else in_range(int(result))
    number = as_number("round", value)
    if type(number) is int and places >= 0:
        return number
    meter.charge(CONVERSION)
    places = max(-_MAX_DIGITS, min(places, _MAX_DIGITS))
    rounded = exact.rounded(decimal.Decimal(repr(in_range(number))), places, rule)
    return in_range(float(rounded) if how and type(number) is float else int(rounded))


def _sum(meter: Meter, value: Value) -> Value:
    items = as_list("sum", value)
    if items and type(items[0]) in STRINGS:
        return _sum_time(meter, items)
    meter.charge(VISIT * len(items))
    if DecimalText in map(type, items):
        return exact.total(meter, items)
    numbers = [in_range(as_number("sum", item)) for item in items]
    if all(type(number) is int for number in numbers):
        return in_range(sum(numbers))
    try:
        # Unlike `sum`, this gives the same result on every version of Python.
        return math.fsum(numbers)
    except OverflowError:
        raise Fault("The number is too large.") from None


def _sum_time(meter: Meter, value: Value) -> Value:
    spans = as_list("sum", value)
    try:
        return time_text(sum((_as_duration(meter, "sum", span) for span in spans), timedelta()), *spans)
    except OverflowError:
        raise Fault("The time is out of range.") from None


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "add": _add,
    "add_time": lambda meter, left, right: _on_times(meter, "+", left, right),
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "remainder": _remainder,
    "negate": _signed("-", operator.neg, decimal.Decimal.copy_negate),
    "abs": _signed("abs", abs, decimal.Decimal.copy_abs),
    "floor": _whole("floor", math.floor),
    "ceil": _whole("ceil", math.ceil),
    "round": _round,
    "sum": _sum,
    "sum_time": _sum_time,
}
