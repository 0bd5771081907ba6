"""Decimals in Liquid, whose own filters would make floats of them, and whose comparisons would read text."""

import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final

from liquid import Environment

from workfile_celery.expressions.cost import Meter
from workfile_celery.expressions.operations import exact
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.typed import DecimalText
from workfile_celery.plan.values import Fault

_SYMBOLS: Final = {"plus": "+", "minus": "-", "times": "*", "divided_by": "/", "modulo": "%"}


def _decimal(value: object) -> DecimalText:
    """A number that a template holds was written by its author, so its digits are the ones meant."""
    return DecimalText.parse(format(value, "f") if isinstance(value, Decimal) else str(value))


def _comparing(holds: Callable[[Decimal, Decimal], bool]) -> Callable[[Any, object], Any]:
    def compare(self: object, other: object) -> Any:
        try:
            return holds(_decimal(self).python(), _decimal(other).python())
        except ValueError:
            return NotImplemented

    return compare


class _ByValue:
    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)

    def __hash__(self) -> int:
        return hash(_decimal(self).python())


class _Compared(_ByValue, Decimal):
    pass


class _Amount(_ByValue, str):
    """It is written and filtered as its text, and compared and sorted as a number."""

    def __liquid__(self) -> Decimal:
        return _Compared(str(self))


def with_amounts(data: Any) -> Any:
    if type(data) is dict:
        return {key: with_amounts(member) for key, member in data.items()}
    if type(data) is list:
        return [with_amounts(item) for item in data]
    return _Amount(data) if type(data) is DecimalText else data


def _calculating(symbol: str) -> Callable[[object, object], str]:
    return lambda left, right: exact.calculate(_meter(), symbol, _decimal(left), _decimal(right))


def _round(value: object, places: object = 0) -> str:
    digits = int(_decimal(places).python())
    return exact.decimal_text(exact.rounded(_decimal(value).python(), digits, decimal.ROUND_HALF_UP))


def _meter() -> Meter:
    return Meter(Limits().expression_cost)


_EXACT: Final[dict[str, Callable[..., object]]] = {
    **{name: _calculating(symbol) for name, symbol in _SYMBOLS.items()},
    "round": _round,
    "abs": lambda value: value.removeprefix("-"),
    "ceil": lambda value: math.ceil(Decimal(value)),
    "floor": lambda value: math.floor(Decimal(value)),
    "at_least": lambda *values: max(map(_decimal, values), key=Decimal),
    "at_most": lambda *values: min(map(_decimal, values), key=Decimal),
}


def add_exact_filters(env: Environment) -> None:
    """Make each filter on numbers exact when one of its operands is a decimal."""
    for name, on_decimals in _EXACT.items():
        env.add_filter(name, _either(env.filters[name], on_decimals))
    env.add_filter("sum", _summing(env.filters["sum"]))


def _either(stock: Callable[..., object], on_decimals: Callable[..., object]) -> Callable[..., object]:
    def run(*operands: object) -> object:
        return _exactly(on_decimals, *operands) if _Amount in map(type, operands) else stock(*operands)

    return run


def _summing(stock: Callable[..., object]) -> Callable[..., object]:
    def run(items: object, *key: str) -> object:
        listed = items if isinstance(items, list) else []
        parts = [item.get(key[0]) if key and isinstance(item, dict) else item for item in listed]
        if _Amount not in map(type, parts):
            return stock(items, *key)
        return _exactly(exact.total, _meter(), [_decimal(part) for part in parts if part is not None])

    return run


def _exactly(operation: Callable[..., object], *operands: object) -> object:
    try:
        result = operation(*operands)
    except Fault as fault:
        raise ValueError(fault.message.rstrip(".")) from None
    return _Amount(result) if isinstance(result, str) else result
