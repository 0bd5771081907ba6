"""Which parts of a record leave it for the blob store."""

import functools
import typing
from collections.abc import Callable
from typing import Any, Final, Literal

import msgspec
from msgspec.structs import replace

from workfile_celery.plan.unloaded import Assembled
from workfile_celery.plan.values import Secret, Value

# Beyond this, one blob for the whole is cheaper than one for each large member.
_MOST_PARTS: Final = 16


def _as_plain(value: object) -> Value:
    if isinstance(value, Secret):
        return value.value
    if isinstance(value, Assembled):
        return value.parts
    return str(value) if isinstance(value, str | float) else None


_measurer: Final = msgspec.json.Encoder(enc_hook=_as_plain)


def size_of(value: object) -> int:
    """Return about how many bytes of JSON it is, with its secrets and without what is not loaded."""
    return len(_measurer.encode(value))


def with_values(
    record: Any, change: Callable[[type, str, Value], Value], within: Callable[[Any], bool]
) -> Any:
    """Return the record with `change(its kind, the field, the value)` for each value, however deep.

    Only the records and collections that are `within` are looked into.
    """
    kind: Any = type(record)
    if not (kind in (list, tuple, dict) or isinstance(record, msgspec.Struct)) or not within(record):
        return record
    if kind is dict:
        return {key: with_values(member, change, within) for key, member in record.items()}
    if kind is list or kind is tuple:
        return kind(with_values(item, change, within) for item in record)
    changed = {}
    for name, holds in _fields_of(kind):
        if (member := getattr(record, name)) is None:
            continue
        if holds == "value":
            changed[name] = change(kind, name, member)
        elif holds == "values":
            changed[name] = {key: change(kind, name, each) for key, each in member.items()}
        else:
            changed[name] = with_values(member, change, within)
    return replace(record, **changed)


@functools.cache
def _fields_of(kind: type) -> list[tuple[str, Literal["value", "values", "other"]]]:
    values = (dict[str, Value], dict[str, Value] | None)
    return [
        (name, "value" if hint is Value else "values" if hint in values else "other")
        for name, hint in typing.get_type_hints(kind).items()
        if name in kind.__struct_fields__  # type: ignore[attr-defined]
    ]


def with_large_parts(value: Value, threshold: int, move: Callable[[Value], Value]) -> Value:
    """Return the value with `move` of each part that makes it large, or of the whole.

    A large member goes alone where it can, so that a result and the arguments that repeat it share a blob.
    """
    if size_of(value) <= threshold:
        return value
    if type(value) is not dict and type(value) is not list:
        return move(value)
    large, rest = [], 0
    for place, member in value.items() if type(value) is dict else enumerate(value):
        if (size := size_of(member)) > threshold:
            large.append(place)
        else:
            rest += size + size_of(place)
        if rest > threshold or len(large) > _MOST_PARTS:
            return move(value)
    changed = value.copy()
    for place in large:
        changed[place] = with_large_parts(value[place], threshold, move)
    return changed
