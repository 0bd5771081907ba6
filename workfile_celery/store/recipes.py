"""How a record refers to the values of earlier records, in the place of a value of its own.

An entry is known by its record's number and its index there: 0 for an input, and for a decision its place
among all those of its commit. A recipe is one of:

    ["value", value]
    ["from", record, index, path, edit]   a part of that entry's value; record 0 is this one; see `edits`
    ["list", [recipe, ...]]
    ["map", {name: recipe, ...}]
"""

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias

from msgspec.structs import replace

from workfile_celery.engine import decisions, inputs
from workfile_celery.plan.record import Record
from workfile_celery.plan.unloaded import assembled, loaded, opened
from workfile_celery.plan.values import Value
from workfile_celery.store.edits import edited

Path: TypeAlias = tuple[str | int, ...]
Key: TypeAlias = tuple[int, int]

# Part of the stored format. A run's outputs are not here, so that its last record can be read alone.
_FIELDS: Final[dict[type, str]] = {
    inputs.AttemptSucceeded: "value",
    inputs.ChildEnded: "outputs",
    inputs.Resolved: "value",
    decisions.Projected: "bindings",
    decisions.StepStarted: "input",
    decisions.StepEnded: "value",
    decisions.ScopeOpened: "bindings",
    decisions.ScopeEnded: "conclusion",
    decisions.Reused: "value",
    decisions.Stopped: "result",
}


class Share(Record, frozen=True, array_like=True):
    """Makes the value of the record's entry `index`. `debt` is the work of following its references back."""

    index: int
    size: int
    debt: int
    recipe: Value


def value_of(entry: object) -> Value:
    """Return the value that an input or a decision carries, if it has one."""
    if (field := _FIELDS.get(type(entry))) is not None:
        return getattr(entry, field)
    if type(entry) is inputs.RunCreated:
        return assembled({"inputs": entry.inputs, "payload": entry.payload})
    if type(entry) is inputs.EventReceived:
        return entry.event and entry.event.payload
    if type(entry) is inputs.Recalled:
        return [earlier.value for earlier in entry.steps]
    return None


def with_value(entry: Any, value: Value) -> Any:
    return replace(entry, **{_FIELDS[type(entry)]: value})


def without_value(entry: Any) -> Any:
    return with_value(entry, {} if _FIELDS[type(entry)] == "bindings" else None)


def part_at(value: Value, path: Path) -> Value:
    for name in path:
        value = opened(value)[name]
    return loaded(value)


def sources(recipe: Value, own: int) -> Iterator[Key]:
    """Yield the entries that a recipe of the record numbered `own` refers to, once for each reference."""
    if recipe[0] == "from":
        yield recipe[1] or own, recipe[2]
    elif recipe[0] != "value":
        for part in recipe[1] if recipe[0] == "list" else recipe[1].values():
            yield from sources(part, own)


def made(recipe: Value, own: int, value_at: Callable[[Key], Value]) -> Value:
    match recipe:
        case ["from", record, index, path, edit]:
            base = part_at(value_at((record or own, index)), path)
            return base if edit is None else edited(base, edit)
        case ["list", parts]:
            return [made(part, own, value_at) for part in parts]
        case ["map", parts]:
            return {name: made(part, own, value_at) for name, part in parts.items()}
        case ["value", value]:
            return value
    raise ValueError(f"there is no recipe {recipe[0]}")
