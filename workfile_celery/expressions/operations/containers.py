"""Lists and maps. Whatever lists a map's members sorts them by key."""

from collections.abc import Callable
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, ITEM, Meter
from workfile_celery.expressions.operations.comparison import order_keys
from workfile_celery.expressions.operations.exact import mixture
from workfile_celery.expressions.operations.operands import as_int, as_list, as_map, in_range, wrong_kind
from workfile_celery.plan.typed import STRINGS, DecimalText
from workfile_celery.plan.values import Value, identity


def _index(meter: Meter, of: Value, key: Value) -> Value:
    if type(of) is dict:
        return of.get(key) if isinstance(key, str) else None
    if type(key) is float and key.is_integer():
        key = int(key)
    return of[key] if type(of) is list and type(key) is int and -len(of) <= key < len(of) else None


def _len(meter: Meter, value: Value) -> int:
    if not isinstance(value, str | list | dict):
        raise wrong_kind("len", "a string, a list or a map", value)
    return len(value)


def _unique(meter: Meter, value: Value) -> Value:
    meter.walk(as_list("unique", value))
    if {DecimalText, float} <= set(map(type, value)):
        raise mixture("unique")
    first: dict[object, Value] = {}
    for item in value:
        if type(item) not in STRINGS:
            meter.charge(CONVERSION)
        # Numbers are keyed by their text too: Python's hash of an int is easy to make collide.
        first.setdefault(item if type(item) in STRINGS else (identity(item),), item)
    return list(first.values())


def _flatten(meter: Meter, value: Value) -> Value:
    meter.charge(len(as_list("flatten", value)))
    flat: list[Value] = []
    for item in value:
        items = item if type(item) is list else [item]
        meter.charge(ITEM * len(items))
        flat += items
    return flat


def _range(meter: Meter, *bounds: Value) -> Value:
    start, end = (0, *(as_int("range", bound) for bound in bounds))[-2:]
    meter.charge(ITEM * max(0, end - start))
    in_range(start)
    in_range(end)
    return list(range(start, end))


def _slice(meter: Meter, value: Value, start: Value, *end: Value) -> Value:
    if not isinstance(value, str | list):
        raise wrong_kind("slice", "a list or a string", value)
    part = slice(as_int("slice", start), as_int("slice", end[0]) if end else None)
    meter.charge(len(range(len(value))[part]) * (ITEM if type(value) is list else 1))
    return value[part]


def _sorted_keys(meter: Meter, user: str, value: Value) -> list[str]:
    return sorted(order_keys(meter, user, list(as_map(user, value))))


def _merge(meter: Meter, *maps: Value) -> Value:
    merged: dict[str, Value] = {}
    for members in maps:
        meter.charge(ITEM * (1 + len(as_map("merge", members))))
        merged |= members
    return merged


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "index": _index,
    "len": _len,
    "unique": _unique,
    "flatten": _flatten,
    "range": _range,
    "slice": _slice,
    "keys": lambda meter, value: _sorted_keys(meter, "keys", value),
    "values": lambda meter, value: [value[key] for key in _sorted_keys(meter, "values", value)],
    "merge": _merge,
}
