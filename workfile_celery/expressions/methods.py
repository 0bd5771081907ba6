"""The list methods. Each takes the items, and a function that evaluates the method's body for one."""

from collections.abc import Callable
from typing import Final, TypeAlias

from workfile_celery.expressions.cost import ITEM, Meter
from workfile_celery.expressions.operations.comparison import order_keys, sort_by_keys
from workfile_celery.expressions.operations.conversion import as_text
from workfile_celery.expressions.operations.operands import as_list, wrong_kind
from workfile_celery.expressions.secrecy import derived, secret_part
from workfile_celery.plan.typed import DecimalText
from workfile_celery.plan.values import WITHHELD, Secret, Value, ValueWithheld, identity

Body: TypeAlias = Callable[[Value], Value]


class _Pass:
    """One pass over a list, which notes whether a secret has had a say in the result's shape."""

    __slots__ = ("body", "is_secret", "meter", "method")

    def __init__(self, meter: Meter, method: str, body: Body) -> None:
        self.meter = meter
        self.method = method
        self.body = body
        self.is_secret = False

    def plain(self, value: Value) -> Value:
        if type(value) is Secret:
            self.is_secret = True
            return value.value
        if value is WITHHELD:
            raise ValueWithheld
        return value

    def holds(self, item: Value) -> bool:
        verdict = self.body(item)
        if type(verdict) is not bool and type(verdict := self.plain(verdict)) is not bool:
            raise wrong_kind(self.method, "a bool", verdict)
        return bool(verdict)

    def map(self, items: list[Value]) -> Value:
        self.meter.charge(ITEM * len(items))
        return [self.body(item) for item in items]

    def filter(self, items: list[Value]) -> Value:
        return [item for item in items if self.holds(item)]

    def exists(self, items: list[Value]) -> Value:
        return any(self.holds(item) for item in items)

    def all(self, items: list[Value]) -> Value:
        return all(self.holds(item) for item in items)

    def sort_by(self, items: list[Value]) -> Value:
        keys = [self.plain(self.body(item)) for item in items]
        return sort_by_keys(items, order_keys(self.meter, "sort_by", keys))

    def group_by(self, items: list[Value]) -> Value:
        self.meter.charge(2 * ITEM * len(items))
        groups: dict[str, list[Value]] = {}
        # Equal decimals are one group, which is named as the first of them is written.
        names: dict[str, str] = {}
        for item in items:
            key = self.plain(self.body(item))
            if key is None or type(key) in (list, dict):
                raise wrong_kind("group_by", "a scalar key", key)
            if type(key) is DecimalText:
                key = names.setdefault(identity(key), key)
            groups.setdefault(as_text(self.meter, key), []).append(item)
        return {key: groups[key] for key in sorted(order_keys(self.meter, "group_by", list(groups)))}


_METHODS: Final[dict[str, Callable[[_Pass, list[Value]], Value]]] = {
    "map": _Pass.map,
    "filter": _Pass.filter,
    "exists": _Pass.exists,
    "all": _Pass.all,
    "sort_by": _Pass.sort_by,
    "group_by": _Pass.group_by,
}


def run_method(meter: Meter, method: str, subject: Value, body: Body) -> Value:
    walk = _Pass(meter, method, body)
    try:
        items = as_list(method, walk.plain(subject))
        if walk.is_secret:
            meter.charge(ITEM * len(items))
            items = [secret_part(item) for item in items]
        result = _METHODS[method](walk, items)
    except ValueWithheld:
        return WITHHELD
    return derived(meter, result) if walk.is_secret else result
