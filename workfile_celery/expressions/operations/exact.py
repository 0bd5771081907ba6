"""Arithmetic on decimals. An int joins in as a decimal, and a float never does."""

import decimal
from collections.abc import Callable
from decimal import Decimal
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, Meter
from workfile_celery.expressions.operations.operands import as_string
from workfile_celery.plan.decimals import EXACT, MAX_DIGITS, TOO_LONG
from workfile_celery.plan.typed import DecimalText
from workfile_celery.plan.values import Fault, Value, kind_of

ROUNDING_RULES: Final = {
    "half_up": decimal.ROUND_HALF_UP,
    "half_even": decimal.ROUND_HALF_EVEN,
    "half_down": decimal.ROUND_HALF_DOWN,
    "up": decimal.ROUND_UP,
    "down": decimal.ROUND_DOWN,
    "ceiling": decimal.ROUND_CEILING,
    "floor": decimal.ROUND_FLOOR,
}
# Of a quotient that never ends. It is Python's own default, so that a task that divides agrees.
_QUOTIENT_DIGITS: Final = 28


def _rounding_context(digits: int) -> decimal.Context:
    context = EXACT.copy()
    context.prec = digits
    context.traps[decimal.Inexact] = False
    return context


_QUOTIENTS: Final = _rounding_context(_QUOTIENT_DIGITS)
_ROUNDING: Final = _rounding_context(EXACT.prec)


def mixture(user: str) -> Fault:
    return Fault(
        f"`{user}` cannot mix a decimal with a number, which is not exact. "
        "Convert one of them with `decimal(...)` or `number(...)`."
    )


def as_decimal(meter: Meter, user: str, value: Value) -> Decimal:
    if type(value) is DecimalText:
        meter.charge(CONVERSION + len(value))
        return Decimal(value)
    if type(value) is int:
        meter.charge(CONVERSION + value.bit_length() // 4)
        return decimal_text(Decimal(value)).python()
    if type(value) is float:
        raise mixture(user)
    advice = " Convert one of them with `string(...)` or `decimal(...)`." if type(value) is str else ""
    raise Fault(f"`{user}` cannot take a decimal and {kind_of(value)}.{advice}")


def decimal_text(number: Decimal) -> DecimalText:
    try:
        return DecimalText.of(number)
    except ValueError:
        raise Fault(f"The result is too long: {TOO_LONG}.") from None


def _quotient(dividend: Decimal, divisor: Decimal) -> Decimal:
    try:
        return EXACT.divide(dividend, divisor)
    except decimal.Inexact:
        return _QUOTIENTS.divide(dividend, divisor)


_OPERATORS: Final[dict[str, Callable[[Decimal, Decimal], Decimal]]] = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    "*": EXACT.multiply,
    "/": _quotient,
    "%": EXACT.remainder,
}


def calculate(meter: Meter, symbol: str, left: Value, right: Value) -> DecimalText:
    operands = as_decimal(meter, symbol, left), as_decimal(meter, symbol, right)
    if symbol in "/%" and not operands[1]:
        raise Fault("Division by zero.")
    return decimal_text(_OPERATORS[symbol](*operands))


def total(meter: Meter, items: list[Value]) -> DecimalText:
    result = Decimal(0)
    for item in items:
        result = _ROUNDING.add(result, as_decimal(meter, "sum", item))
    return decimal_text(result)


def rounding_rule(name: Value) -> str:
    if as_string("round", name) not in ROUNDING_RULES:
        raise Fault(f"The rule of `round` must be one of {', '.join(ROUNDING_RULES)}.")
    return ROUNDING_RULES[name]


def rounded(number: Decimal, places: int, rule: str) -> Decimal:
    """Return it with exactly this many places."""
    if places > MAX_DIGITS:
        raise Fault(f"The result is too long: {TOO_LONG}.")
    unit = Decimal((0, (1,), min(-places, MAX_DIGITS + 1)))
    return number.quantize(unit, rule, _ROUNDING)
