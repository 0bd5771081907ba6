"""How static types relate: assignability, joins, and what reading a member gives.

Types may share parts, so each walk remembers the parts it has seen, and none compares with `==`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from msgspec import UNSET, structs

from workfile_celery.plan import types
from workfile_celery.plan.types import Field, Type, describe, either, nullable

# The type of something whose fault has been reported: it is silent in every use. Test it with `is`.
# No other static type is a region, and `nullable` leaves regions as they are.
UNKNOWN: Final[Type] = types.Region("(unknown)")

MAX_TYPE_DEPTH: Final = 64
# Beyond this many, the lists and the objects among an inferred type's alternatives are merged.
_MAX_OPTIONS: Final = 16
_MAX_COMBINATIONS: Final = 256
_UNDECLARED: Final = nullable(types.ANYTHING)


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


def fit(source: Type, target: Type, *, in_alternative: bool = False) -> Misfit | bool:
    """Why `source` is not assignable to `target`, or else whether a run-time check is needed.

    `in_alternative` says that `target` is, or is a part of, one of several types that would do.
    """
    return _Fitting(in_alternative).fit(source, target)


def needs_trim(source: Type, target: Type, *, in_alternative: bool = False) -> bool:
    """Whether a value of `source` may hold undeclared members that `target` refuses."""
    fitting = _Fitting(in_alternative)
    return fitting.fit(source, target) is True and fitting.meets_undeclared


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
    if any(isinstance(non_null(part), types.Either | types.Anything) for part in level):
        return _Joining().unite(level)
    return _Joining().all(level)


def widen(parts: Iterable[Type]) -> Type:
    """The join of the types if there is one, and otherwise the type that is any one of them."""
    listed = list(parts)
    return join_all(listed) or _Joining().unite(listed)


def outline(t: Type) -> Type:
    """`t` without null, and with its alternatives merged: at most one is a list, and one a map or object."""
    present = non_null(t)
    return _Joining(mixes=True).merge(present.options) if isinstance(present, types.Either) else present


def options_of(t: Type) -> tuple[Type, ...]:
    """The alternatives of a static type, apart from null."""
    present = non_null(t)
    return present.options if isinstance(present, types.Either) else (present,)


def non_null(t: Type) -> Type:
    if isinstance(t, types.Null):
        return types.NEVER
    return t.inner if isinstance(t, types.Nullable) else t


def may_be_null(t: Type) -> bool:
    """True of `T?` and null, but not of `json`, which is checked at run time instead."""
    return isinstance(t, types.Nullable | types.Null)


def member_type(t: Type, name: str) -> Type | None:
    """The type of `value.name`, or None if that is a static error."""
    field = member_field(t, name)
    if field is None:
        return None
    return field.type if field.required else nullable(field.type)


def member_field(t: Type, name: str) -> Field | None:
    """What `value.name` reads. It is not `required` if it, or the value, may be missing."""
    match t:
        case types.Nullable(inner=inner):
            field = member_field(inner, name)
            return field and structs.replace(field, required=False)
        case types.Either():
            merged = options_of(outline(t))
            field = next(filter(None, (member_field(option, name) for option in merged)), None)
            return field and structs.replace(field, required=field.required and len(merged) == 1)
        case types.Object(fields=fields):
            return fields.get(name)
        case types.File():
            return types.FILE_MEMBERS.fields.get(name)
        case types.MapOf(value=value):
            return Field(value)
        case types.Json() | types.Region() | types.Null() | types.Never():
            return Field(t, required=True)
        case types.Anything():
            return Field(t)
    return None


def value_type(t: types.Object | types.MapOf) -> Type:
    """The type of any member, declared or not."""
    if isinstance(t, types.MapOf):
        return t.value
    return widen([*map(held_type, t.fields.values()), extra_type(t)])


def held_type(field: Field) -> Type:
    """The type of the member as the data holds it, which a read by name would check."""
    return _UNDECLARED if field.unchecked else field.type


def extra_type(t: types.Object) -> Type:
    """The type of the members that `t` does not declare. An object that declares none is `json` data."""
    return types.NEVER if t.closed else t.extra or (_UNDECLARED if t.fields else types.JSON)


def with_extra(fields: dict[str, Field], extra: Type) -> types.Object:
    """The object whose `extra_type` is `extra`."""
    if isinstance(extra, types.Never):
        return types.Object(fields, closed=True)
    is_implied = isinstance(non_null(extra), types.Anything if fields else types.Json)
    return types.Object(fields, extra=None if is_implied else extra)


def static(declared: Type) -> Type:
    """`declared` without the refinements at its top, which only a run can check."""
    if isinstance(declared, types.Refined):
        return _alternatives(declared) if declared.any_of or declared.one_of else static(declared.inner)
    if isinstance(declared, types.Nullable) and isinstance(declared.inner, types.Refined | types.Region):
        return nullable(static(declared.inner))
    return types.JSON if isinstance(declared, types.Region) and declared is not UNKNOWN else declared


def _alternatives(declared: types.Refined) -> Type:
    listed = [static(option) for option in declared.any_of or declared.one_of]
    if any(option is UNKNOWN for option in listed):
        return UNKNOWN
    if types.is_union(declared):
        return either(listed)
    base = static(declared.inner)
    bases, options = options_of(base), options_of(either(listed))
    objects = [option for option in options if isinstance(option, types.Object)]
    if len(objects) < len(options) or len(bases) * len(objects) > _MAX_COMBINATIONS:
        return base
    both = [_both(one, other) if isinstance(one, types.Object) else one for one in bases for other in objects]
    return either([*both, types.NULL] if may_be_null(base) else both)


def _both(base: types.Object, option: types.Object) -> types.Object:
    """An object's type, given one of the `anyOf` or `oneOf` options that stand beside its `properties`."""
    fields = dict(base.fields)
    for name, added in option.fields.items():
        own = base.fields.get(name, added)
        is_narrower = fit(types.erase(added.type), own.type) is False
        required = added.required or (own.required and added.default is UNSET)
        default = UNSET if required else own.default if added.default is UNSET else added.default
        fields[name] = Field(added.type if is_narrower else own.type, required, default)
    return types.Object(fields, base.closed or option.closed, base.extra or option.extra)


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
        case types.Either(options=options):
            return list(options)
        case types.ListOf(item=child) | types.MapOf(value=child):
            return [child]
        case types.Object(fields=fields, extra=extra):
            return [field.type for field in fields.values()] + ([extra] if extra else [])
    return []


class _Fitting:
    def __init__(self, in_alternative: bool) -> None:
        # Each entry keeps its types alive, so that no id is used twice.
        self._seen: dict[tuple[int, int, bool], tuple[Misfit | bool, Type, Type]] = {}
        self._in_alternative = in_alternative
        self.meets_undeclared = False

    def fit(self, source: Type, target: Type) -> Misfit | bool:
        key = (id(source), id(target), self._in_alternative)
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
            case types.Null(), _:
                pass
            case _, types.Anything():
                return False
            case types.Either(options=options), _:
                found = self._all([("", option, target) for option in options])
                if not isinstance(found, Misfit) or found.where:
                    return found
            case _, types.Either():
                return self._any(source, target)
            case (types.Int(), types.Number()) | (types.Enum(), types.String()):
                return False
            case (types.Int(), types.Decimal()) | (types.Uuid() | types.Date(), types.String()):
                # The check is what converts it.
                return True
            case types.Decimal(), types.String() if self._in_alternative:
                return True
            case types.Timestamp() | types.Duration(), types.String() if self._in_alternative:
                # What takes several kinds of value, as a URL's query does, takes a time as its text.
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

    def _any(self, source: Type, target: types.Either) -> Misfit | bool:
        was_inside, self._in_alternative = self._in_alternative, True
        found = [self.fit(source, option) for option in target.options]
        self._in_alternative = was_inside
        if fitting := [each for each in found if isinstance(each, bool)]:
            return all(fitting)
        inside = [each for each in found if isinstance(each, Misfit) and each.where]
        return (
            inside[0] if len(inside) == 1 else Misfit(f"must be {describe(target)}, not {describe(source)}")
        )

    def _object(self, source: types.Object, target: types.Object) -> Misfit | bool:
        pairs: list[tuple[str, Type, Type]] = []
        # Where members that `source` does not declare could land.
        exposed: list[tuple[Type, Type]] = []
        extra, other = extra_type(source), types.NEVER if target.closed else target.extra or types.JSON
        drops_nulls = False
        for name, given in source.fields.items():
            wanted = target.fields.get(name)
            if given.unchecked and not (wanted and wanted.unchecked):
                exposed.append((_UNDECLARED, wanted.type if wanted else other))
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
                if not wanted.unchecked:
                    exposed.append((extra, wanted.type))
        unsure = [held for held, wanted in (*exposed, (extra, other)) if self.fit(held, wanted) is not False]
        self.meets_undeclared |= any(not isinstance(held, types.Json) for held in unsure)
        return self._all(pairs) or drops_nulls or bool(unsure)

    def _all(self, pairs: list[tuple[str, Type, Type]]) -> Misfit | bool:
        needs_check = False
        for where, source, target in pairs:
            found = self.fit(source, target)
            if isinstance(found, Misfit):
                return Misfit(found.problem, where + found.where, found.only_null)
            needs_check = needs_check or found
        return needs_check


class _Joining:
    """With `mixes`, every join exists: parts that have none become alternatives."""

    def __init__(self, *, mixes: bool = False) -> None:
        self._seen: dict[tuple[int, int], tuple[Type | None, Type, Type]] = {}
        self._mixes = mixes

    def unite(self, parts: list[Type]) -> Type:
        united = either(parts)
        if len(options := options_of(united)) <= _MAX_OPTIONS:
            return united
        merged = (self if self._mixes else _Joining(mixes=True)).merge(options)
        return nullable(merged) if may_be_null(united) else merged

    def merge(self, options: Iterable[Type]) -> Type:
        kinds: dict[type, list[Type]] = {}
        for option in options:
            kinds.setdefault(types.MapOf if isinstance(option, types.Object) else type(option), []).append(
                option
            )
        return either([self.all(same) or UNKNOWN for same in kinds.values()])

    def all(self, level: list[Type]) -> Type | None:
        # In pairs, because adding objects one at a time to a growing union takes quadratic time.
        while len(level) > 1:
            joined = [self.join(a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
            if any(part is None for part in joined):
                return None
            level = [part for part in joined if part is not None] + level[2 * len(joined) :]
        return level[0] if level else types.NEVER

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
            case (types.Either() | types.Anything(), _) | (_, types.Either() | types.Anything()):
                return self.unite([a, b])
            case (types.Int(), types.Number()) | (types.Number(), types.Int()):
                return types.NUMBER
            case (types.Int(), types.Decimal()) | (types.Decimal(), types.Int()):
                return types.DECIMAL
            case (types.Enum() | types.Uuid() | types.Date(), types.String()) | (
                types.String(),
                types.Enum() | types.Uuid() | types.Date(),
            ):
                return types.STRING
            case types.Enum(values=first), types.Enum(values=second):
                return types.Enum(tuple(dict.fromkeys(first + second)))
            case types.ListOf(item=left), types.ListOf(item=right):
                item = self.join(left, right)
                return item and types.ListOf(item)
            case types.Object() as one, types.Object() as two:
                return self._objects(one, two)
            case (types.MapOf(value=value), types.MapOf() | types.Object() as other) | (
                types.Object() as other,
                types.MapOf(value=value),
            ):
                return self._map(value, other)
        return a if type(a) is type(b) else either([a, b]) if self._mixes else None

    def _map(self, value: Type, other: types.MapOf | types.Object) -> Type | None:
        # A map literal is a closed object, and `headers ?? {}` must work.
        is_open = isinstance(other, types.Object) and not other.closed
        if is_open and not self._mixes:
            return None
        for member in [value_type(other)] if is_open else _children(other):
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
                required = a.fields[name].required and field.required
                fields[name] = Field(joined, required, unchecked=a.fields[name].unchecked or field.unchecked)
            else:
                unchecked = field.unchecked or not (b if name in a.fields else a).closed
                fields[name] = Field(
                    field.type, unchecked=unchecked and not isinstance(field.type, types.Json)
                )
        return with_extra(fields, self.unite([extra_type(a), extra_type(b)]))
