"""Equality, membership and order."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Final

from workfile_celery.expressions.cost import CHARACTERS_SCANNED_PER_UNIT, CONVERSION, ITEM, VISIT, Meter
from workfile_celery.expressions.operations.exact import as_decimal, mixture
from workfile_celery.expressions.operations.operands import (
    as_list,
    as_string,
    as_time,
    time_kinds,
    time_text,
    wrong_kind,
)
from workfile_celery.plan.times import EPOCH, parse_duration, parse_timestamp
from workfile_celery.plan.typed import STRINGS, TIMES, TYPED, DecimalText, TimestampText
from workfile_celery.plan.values import Fault, Value, equal

_NUMBERS: Final = frozenset({int, float})


def _equal(meter: Meter, left: Value, right: Value) -> bool:
    kind = type(left)
    if left is right:
        return True
    if kind in TYPED or type(right) in TYPED:
        if {kind, type(right)} == {DecimalText, float}:
            raise mixture("==")
        meter.charge(CONVERSION + len(left if kind in TYPED else right))
        if moments := _times_beside_text(meter, [left, right]):
            return bool(moments[0] == moments[1])
        return equal(left, right)
    if kind is not type(right):
        return kind in _NUMBERS and type(right) in _NUMBERS and left == right
    if kind is not list and kind is not dict:
        if kind is str:
            meter.scan(left)
        return bool(left == right)
    if len(left) != len(right):
        return False
    meter.charge(VISIT * len(left))
    if kind is list:
        return all(_equal(meter, item, other) for item, other in zip(left, right, strict=True))
    return left.keys() == right.keys() and all(_equal(meter, left[key], right[key]) for key in sorted(left))


def _in(meter: Meter, item: Value, within: Value) -> bool:
    if type(within) is dict:
        meter.scan(as_string("in", item))
        return item in within
    if type(within) is not list:
        raise wrong_kind("in", "a list or a map", within)
    if type(item) is str or (type(item) is int and item not in (0, 1)):
        # Python's own test is right for these among plain JSON, and many times faster.
        meter.charge(len(within) * (1 + (len(item) // 64 if type(item) is str else 0)) // 4)
        if (found := item in within) or TYPED.isdisjoint(map(type, within)):
            return found
    meter.charge(len(within))
    return any(_equal(meter, item, other) for other in within)


def _not(meter: Meter, value: Value) -> bool:
    if type(value) is not bool:
        raise wrong_kind("!", "a bool", value)
    return not value


def _ordering(symbol: str, compare: Callable[[Value, Value], bool]) -> Callable[..., bool]:
    def run(meter: Meter, left: Value, right: Value) -> bool:
        if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
            if type(left) is DecimalText or type(right) is DecimalText:
                return compare(as_decimal(meter, symbol, left), as_decimal(meter, symbol, right))
            if (kinds := {type(left), type(right)}) <= TYPED and not kinds.isdisjoint(TIMES):
                return compare(*_time_keys(meter, symbol, [left, right]))
            if type(left) not in STRINGS or type(right) not in STRINGS:
                raise wrong_kind(symbol, "two numbers or two strings", left, right)
            if moments := _times_beside_text(meter, [left, right]):
                return compare(*moments)
            meter.scan(left)
        return compare(left, right)

    return run


def _time_ordering(symbol: str, compare: Callable[[Value, Value], bool]) -> Callable[..., bool]:
    return lambda meter, *operands: compare(*_time_keys(meter, symbol, list(operands)))


def order_keys(meter: Meter, user: str, keys: list[Value]) -> list[Value]:
    """Return keys that sort as `keys` should, once those are known to be all of one ordered kind."""
    meter.charge(ITEM * len(keys))
    kinds = set(map(type, keys))
    if DecimalText in kinds:
        return [as_decimal(meter, user, key) for key in keys]
    if str not in kinds and not kinds.isdisjoint(TIMES):
        return _time_keys(meter, user, keys)
    if kinds <= STRINGS:
        if moments := _times_beside_text(meter, keys):
            return moments
        meter.charge(sum(map(len, keys)) // CHARACTERS_SCANNED_PER_UNIT)
    elif not kinds <= _NUMBERS:
        raise Fault(f"`{user}` can order numbers or strings, but not a mixture or anything else.")
    return keys


def _time_keys(meter: Meter, user: str, texts: list[Value]) -> list[Value]:
    keys = [as_time(meter, user, text) for text in texts]
    if len(set(map(type, keys))) > 1:
        raise Fault(f"`{user}` cannot order {time_kinds(EPOCH, timedelta())}.")
    return keys


def _times_beside_text(meter: Meter, values: list[Value]) -> list[Value] | None:
    """Return the values as times, if some are Python's times and the rest are text that spells that kind.

    As text, two times with other offsets or fractions of a second would compare wrongly.
    """
    kinds = set(map(type, values))
    if len(kinds) != 2 or str not in kinds or kinds.isdisjoint(TIMES):
        return None
    meter.charge(CONVERSION * len(values) + sum(map(len, values)))
    parse = parse_timestamp if TimestampText in kinds else parse_duration
    try:
        return [parse(value) for value in values]
    except ValueError:
        return None


def sort_by_keys(items: list[Value], keys: list[Value]) -> list[Value]:
    return [items[position] for position in sorted(range(len(items)), key=keys.__getitem__)]


def _sort(meter: Meter, items: Value) -> list[Value]:
    keys = order_keys(meter, "sort", as_list("sort", items))
    return sorted(keys) if keys is items else sort_by_keys(items, keys)


def _extreme(user: str, keys_of: Callable[[Meter, str, list[Value]], list[Value]]) -> Callable[..., Value]:
    def run(meter: Meter, value: Value) -> Value:
        keys = keys_of(meter, user, as_list(user, value))
        if not keys:
            raise Fault(f"`{user}` needs a list that is not empty.")
        return value[keys.index(min(keys) if user == "min" else max(keys))]

    return run


def _order_time(meter: Meter, value: Value) -> int:
    """A number that sorts as the time does."""
    time = as_time(meter, "sort_by", value)
    return (time - EPOCH if isinstance(time, datetime) else time) // timedelta(microseconds=1)


def _canonical_time(meter: Meter, value: Value) -> Value:
    """A time, or each time in a list, in the form that equality needs. Anything else is left alone."""

    def canonical(part: Value) -> Value:
        try:
            return time_text(as_time(meter, "==", part)) if type(part) is str else part
        except Fault:
            # If the fault was the budget's, this raises it again.
            meter.charge(0)
            return part

    if type(value) is not list:
        return canonical(value)
    meter.charge(ITEM * len(value))
    return list(map(canonical, value))


_ORDERINGS: Final = {
    "less": ("<", operator.lt),
    "less_or_equal": ("<=", operator.le),
    "greater": (">", operator.gt),
    "greater_or_equal": (">=", operator.ge),
}

OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "not": _not,
    "equal": _equal,
    "not_equal": lambda meter, left, right: not _equal(meter, left, right),
    "in": _in,
    **{name: _ordering(*ordering) for name, ordering in _ORDERINGS.items()},
    **{f"{name}_time": _time_ordering(*ordering) for name, ordering in _ORDERINGS.items()},
    **{name: _extreme(name, order_keys) for name in ("min", "max")},
    **{f"{name}_time": _extreme(name, _time_keys) for name in ("min", "max")},
    "sort": _sort,
    "sort_time": lambda meter, items: sort_by_keys(items, _time_keys(meter, "sort", as_list("sort", items))),
    "order_time": _order_time,
    "canonical_time": _canonical_time,
}
