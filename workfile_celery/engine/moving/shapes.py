"""Comparing types and values, in the parts that are read."""

from collections.abc import Collection
from contextlib import suppress

from msgspec import UNSET
from msgspec.structs import replace

from workfile_celery.engine.moving.reads import Wanted, below
from workfile_celery.plan import times, types
from workfile_celery.plan.canonical import declares_sensitive
from workfile_celery.plan.conform import Mismatch
from workfile_celery.plan.types import Type
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import Secret, Value, kind_of


def narrowed(declared: Type, wanted: Wanted) -> Type:
    """Return the type without its conditions on the members that nothing reads."""
    if wanted is True:
        return declared
    match declared:
        case types.Nullable(inner=inner):
            return types.Nullable(narrowed(inner, wanted))
        case types.ListOf(item=item):
            return types.ListOf(narrowed(item, wanted))
        case types.Refined(any_of=(), one_of=()):
            return types.Refined(narrowed(declared.inner, wanted), sensitive=declared.sensitive)
        case types.Object(fields=fields) if wanted.keys() <= fields.keys():
            return types.Object(
                {
                    name: replace(fields[name], type=narrowed(fields[name].type, wanted[name]))
                    for name in wanted
                }
            )
    return declared


def satisfies(old: Type, new: Type) -> bool:
    """Whether every value of the type `old` can be read, just as it is, as one of the type `new`."""
    if old == new:
        return True
    if isinstance(old, types.Refined) or isinstance(new, types.Refined):
        old_inner, new_inner = (
            each.inner if isinstance(each, types.Refined) else each for each in (old, new)
        )
        return _is_secret(old) == _is_secret(new) and satisfies(old_inner, new_inner)
    match old, new:
        case _, types.Json() | types.Region():
            return not declares_sensitive(old)
        case types.Null(), _:
            return types.admits_null(new)
        case _, types.Nullable(inner=inner):
            return satisfies(old.inner if isinstance(old, types.Nullable) else old, inner)
        case (types.Int(), types.Number()) | (types.Enum(), types.String()):
            return True
        case types.Enum(values=some), types.Enum(values=others):
            return set(some) <= set(others)
        case (types.ListOf(one), types.ListOf(other)) | (types.MapOf(one), types.MapOf(other)):
            return satisfies(one, other)
        case types.Object() as one_object, types.Object(fields=fields):
            return all(_has_field(one_object, name, field) for name, field in fields.items())
    return False


def _is_secret(declared: Type) -> bool:
    return isinstance(declared, types.Refined) and declared.sensitive


def _has_field(old: types.Object, name: str, new: types.Field) -> bool:
    is_needed = new.required or new.default is not UNSET
    if (field := old.fields.get(name)) is None:
        return old.closed and not is_needed
    return (field.required or field.default is not UNSET or not is_needed) and satisfies(field.type, new.type)


def is_same(one: Value, other: Value) -> bool:
    """Whether two values are equal, and of the same types throughout."""
    if one is other:
        return True
    one, other = loaded(one), loaded(other)
    if type(one) is not type(other):
        return False
    if type(one) is dict:
        return one.keys() == other.keys() and all(is_same(one[name], other[name]) for name in one)
    if type(one) is list:
        return len(one) == len(other) and all(map(is_same, one, other))
    return is_same(one.value, other.value) if type(one) is Secret else bool(one == other)


def check_alike(recorded: Value, sample: Value, wanted: Wanted, enums: Collection[frozenset[str]]) -> None:
    """Raise `Mismatch` unless `recorded` has every type that `sample` could have.

    A plan holds no type for a computed value, but what its expression gives now is a sample of that type.
    `enums` are the sets of words to which the plan holds any value.
    """
    recorded, sample = (
        each.value if type(each) is Secret else each for each in map(loaded, (recorded, sample))
    )
    if is_same(recorded, sample):
        return
    if type(recorded) is type(sample) is dict:
        for name in sorted(recorded.keys() | sample.keys()):
            # A member that the sample lacks can be read by name only if its type is unknown to us.
            if (inner := below(wanted, name)) is not None and (name in sample or wanted is not True):
                try:
                    check_alike(recorded.get(name), sample.get(name), inner, enums)
                except Mismatch as mismatch:
                    raise Mismatch(mismatch.problem, name, *mismatch.path) from None
    elif type(recorded) is type(sample) is list:
        if recorded and not sample:
            raise Mismatch("has items, and its new expression gives none to compare them with")
        for index, item in enumerate(recorded):
            check_alike(item, sample[min(index, len(sample) - 1)], wanted, enums)
    elif _kind(recorded) != _kind(sample) and (type(recorded), type(sample)) != (int, float):
        raise Mismatch(f"is {_kind(recorded)}, and its new expression gives {_kind(sample)}")
    elif type(sample) is str and any(sample in words and recorded not in words for words in enums):
        raise Mismatch("is not among the words that the new version expects")


def _kind(value: Value) -> str:
    if type(value) is float:
        return "a number with a fraction"
    if type(value) is str:
        for noun, parse in (("a timestamp", times.parse_timestamp), ("a duration", times.parse_duration)):
            with suppress(ValueError):
                parse(value)
                return noun
    return kind_of(value)
