"""How static types relate: assignability, joins, and what reading a member gives.

Types may share parts, so each walk remembers the parts it has seen, and none compares with `==`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from msgspec import UNSET

from workfile_celery.plan import types
from workfile_celery.plan.types import Field, Type, describe, nullable

# The type of something whose fault has been reported: it is silent in every use. Test it with `is`.
# No other static type is a region, and `nullable` leaves regions as they are.
UNKNOWN: Final[Type] = types.Region("(unknown)")

MAX_TYPE_DEPTH: Final = 64


@dataclass(frozen=True, slots=True)
class Misfit:
    """Why a type is not assignable. `where` leads to the part at fault, as in `.lines[].sku`."""

    problem: str
    where: str = ""
    only_null: bool = False


def assignable(source: Type, target: Type) -> bool:
    """Whether every value of `source` may go to `target`, perhaps after a run-time check of its `json`.

    `target` may also be a declared type, whose defaulted fields can then be left out.
    """
    return not isinstance(fit(source, target), Misfit)


def fit(source: Type, target: Type) -> Misfit | bool:
    """Why `source` is not assignable to `target`, or else whether a run-time check is needed."""
    return _Fitting().fit(source, target)


def join(a: Type, b: Type) -> Type | None:
    """The narrowest type that holds both, if any. A key that one object lacks becomes optional."""
    return _Joining().join(a, b)


def join_all(parts: Iterable[Type]) -> Type | None:
    """The join of any number of types. Of none, it is `never`."""
    level = list({id(part): part for part in parts}.values())
    # These absorb even types that would not join each other.
    if any(part is UNKNOWN for part in level):
        return UNKNOWN
    if any(isinstance(part, types.Json) for part in level):
        return types.JSON
    joining = _Joining()
    # In pairs, because adding objects one at a time to a growing union takes quadratic time.
    while len(level) > 1:
        joined = [joining.join(a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
        if any(part is None for part in joined):
            return None
        level = [part for part in joined if part is not None] + level[2 * len(joined) :]
    return level[0] if level else types.NEVER


def non_null(t: Type) -> Type:
    if isinstance(t, types.Null):
        return types.NEVER
    return t.inner if isinstance(t, types.Nullable) else t


def may_be_null(t: Type) -> bool:
    """True of `T?` and null, but not of `json`, which is checked at run time instead."""
    return isinstance(t, types.Nullable | types.Null)


def member_type(t: Type, name: str) -> Type | None:
    """The type of `value.name`, or None if that is a static error."""
    match t:
        case types.Nullable(inner=inner):
            member = member_type(inner, name)
            return None if member is None else nullable(member)
        case types.Object(fields=fields) if name in fields:
            return fields[name].type if fields[name].required else nullable(fields[name].type)
        case types.MapOf(value=value):
            return nullable(value)
        case types.Json() | types.Region() | types.Null() | types.Never():
            return t
    return None


def value_type(t: types.Object | types.MapOf) -> Type:
    """The type of any member. An open object's data may hold members that nothing declares."""
    if isinstance(t, types.MapOf):
        return t.value
    joined = join_all(field.type for field in t.fields.values()) if t.closed else None
    return joined or types.JSON


def static(declared: Type) -> Type:
    """`declared` without the refinements at its top, which only a run can check."""
    if isinstance(declared, types.Refined):
        return static(declared.inner)
    if isinstance(declared, types.Nullable) and isinstance(declared.inner, types.Refined | types.Region):
        return nullable(static(declared.inner))
    return types.JSON if isinstance(declared, types.Region) and declared is not UNKNOWN else declared


def is_omissible(field: Field) -> bool:
    """Whether a `T?` may be given for the field, to be left out when it is null."""
    return not field.required and field.default is UNSET


def type_size(t: Type, limit: int) -> int:
    """The nodes in `t` once written out; `limit + 1` if more, or if it is deeper than `MAX_TYPE_DEPTH`."""
    size = 0
    level = {id(t): (t, 1)}
    for _ in range(MAX_TYPE_DEPTH + 1):
        below: dict[int, tuple[Type, int]] = {}
        for part, uses in level.values():
            size += uses
            for child in _children(part):
                below[id(child)] = (child, uses + below.get(id(child), (child, 0))[1])
        if size > limit:
            break
        if not below:
            return size
        level = below
    return limit + 1


def _children(t: Type) -> list[Type]:
    match t:
        case types.Nullable(inner=inner):
            return _children(inner)
        case types.Refined():
            return [*_children(t.inner), *t.any_of, *t.one_of]
        case types.ListOf(item=child) | types.MapOf(value=child):
            return [child]
        case types.Object(fields=fields, extra=extra):
            return [field.type for field in fields.values()] + ([extra] if extra else [])
    return []


class _Fitting:
    def __init__(self) -> None:
        # Each entry keeps its types alive, so that no id is used twice.
        self._seen: dict[tuple[int, int], tuple[Misfit | bool, Type, Type]] = {}

    def fit(self, source: Type, target: Type) -> Misfit | bool:
        key = (id(source), id(target))
        if key not in self._seen:
            self._seen[key] = (self._fit(static(source), static(target)), source, target)
        return self._seen[key][0]

    def _fit(self, source: Type, target: Type) -> Misfit | bool:
        if source is target or source is UNKNOWN or target is UNKNOWN:
            return False
        match source, target:
            case (types.Never(), _) | (_, types.Json()) | (types.Null(), types.Null() | types.Nullable()):
                return False
            case types.Json(), _:
                return True
            case _, types.Nullable(inner=inner):
                return self.fit(non_null(source), inner)
            case types.Nullable(inner=inner), _:
                inside = self.fit(inner, target)
                if isinstance(inside, Misfit):
                    return inside
                return Misfit(f"must be {describe(target)}, but may be null", only_null=True)
            case (types.Int(), types.Number()) | (types.Enum(), types.String()):
                return False
            case types.Enum(values=values), types.Enum(values=allowed):
                if set(values) <= set(allowed):
                    return False
            case types.ListOf(item=item), types.ListOf(item=wanted):
                return self._all([("[]", item, wanted)])
            case types.MapOf(value=value), types.MapOf(value=wanted):
                return self._all([("[]", value, wanted)])
            case types.Object(), types.MapOf(value=wanted):
                return self._object(source, types.Object(extra=wanted))
            case types.Object(), types.Object():
                return self._object(source, target)
            case types.MapOf(value=value), types.Object(fields=fields, closed=closed, extra=extra):
                if isinstance(value, types.Json | types.Region):
                    return True
                if not closed and not any(field.required for field in fields.values()):
                    members = [(f".{name}", value, field.type) for name, field in fields.items()]
                    return self._all([*members, ("[]", value, extra or types.JSON)])
            case _ if type(source) is type(target):
                return False
        return Misfit(f"must be {describe(target)}, not {describe(source)}")

    def _object(self, source: types.Object, target: types.Object) -> Misfit | bool:
        pairs: list[tuple[str, Type, Type]] = []
        drops_nulls = False
        for name, given in source.fields.items():
            wanted = target.fields.get(name)
            if wanted is None:
                if target.closed:
                    return Misfit("is not allowed", f".{name}")
                pairs.append((f".{name}", given.type, target.extra or types.JSON))
            elif wanted.required and not given.required:
                return Misfit("is required, but may be absent", f".{name}", only_null=True)
            elif is_omissible(wanted) and isinstance(given.type, types.Nullable):
                drops_nulls = drops_nulls or not types.admits_null(wanted.type)
                pairs.append((f".{name}", given.type.inner, wanted.type))
            else:
                pairs.append((f".{name}", given.type, wanted.type))
        for name, wanted in target.fields.items():
            if name not in source.fields:
                if wanted.required:
                    return Misfit("is required", f".{name}")
                if not source.closed:
                    pairs.append((f".{name}", types.JSON, wanted.type))
        if not source.closed:
            pairs.append(("[]", types.JSON, types.NEVER if target.closed else target.extra or types.JSON))
        return self._all(pairs) or drops_nulls

    def _all(self, pairs: list[tuple[str, Type, Type]]) -> Misfit | bool:
        needs_check = False
        for where, source, target in pairs:
            found = self.fit(source, target)
            if isinstance(found, Misfit):
                return Misfit(found.problem, where + found.where, found.only_null)
            needs_check = needs_check or found
        return needs_check


class _Joining:
    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], tuple[Type | None, Type, Type]] = {}

    def join(self, a: Type, b: Type) -> Type | None:
        if a is b:
            return a
        key = (id(a), id(b))
        if key not in self._seen:
            self._seen[key] = (self._join(a, b), a, b)
        return self._seen[key][0]

    def _join(self, a: Type, b: Type) -> Type | None:
        if a is UNKNOWN or b is UNKNOWN:
            return UNKNOWN
        if may_be_null(a) or may_be_null(b):
            inner = self.join(non_null(a), non_null(b))
            return inner and nullable(inner)
        match a, b:
            case (types.Never(), other) | (other, types.Never()):
                return other
            case (types.Json(), _) | (_, types.Json()):
                return types.JSON
            case (types.Int(), types.Number()) | (types.Number(), types.Int()):
                return types.NUMBER
            case (types.Enum(), types.String()) | (types.String(), types.Enum()):
                return types.STRING
            case types.Enum(values=first), types.Enum(values=second):
                return types.Enum(tuple(dict.fromkeys(first + second)))
            case types.ListOf(item=left), types.ListOf(item=right):
                item = self.join(left, right)
                return item and types.ListOf(item)
            case types.Object() as one, types.Object() as two:
                return self._objects(one, two)
            case (types.MapOf(value=value), other) | (other, types.MapOf(value=value)):
                return self._map(value, other)
        return a if type(a) is type(b) else None

    def _map(self, value: Type, other: Type) -> Type | None:
        # A map literal is a closed object, and `headers ?? {}` must work.
        if not (isinstance(other, types.MapOf) or (isinstance(other, types.Object) and other.closed)):
            return None
        for member in _children(other):
            if (joined := self.join(value, member)) is None:
                return None
            value = joined
        return types.MapOf(value)

    def _objects(self, a: types.Object, b: types.Object) -> Type | None:
        fields = {}
        for name, field in (a.fields | b.fields).items():
            if name in a.fields and name in b.fields:
                if (joined := self.join(a.fields[name].type, field.type)) is None:
                    return None
                fields[name] = Field(joined, a.fields[name].required and field.required)
            else:
                fields[name] = Field(field.type) if field.required else field
        return types.Object(fields, a.closed and b.closed)
