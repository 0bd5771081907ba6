"""A polling trigger as a worker calls it, with the rules that every poll shares.

The stored cursor wraps the function's own, so that a first poll is known even if the function has no
cursor, and so that a source which lists everything each time yields each item once.
"""

import hashlib
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Final, Generic, TypeVar

from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.manifest import TriggerManifest
from workfile_celery.plan.types import JSON
from workfile_celery.plan.values import Value
from workfile_celery.sdk.actions import invoke, plain_result
from workfile_celery.sdk.context import Context
from workfile_celery.sdk.errors import ActionError, DeclarationError
from workfile_celery.sdk.inputs import Check, Inputs, describe_refusal
from workfile_celery.sdk.members import Member
from workfile_celery.sdk.plain import NotJson, likeness, to_plain
from workfile_celery.sdk.shapes import Shape

Payload = TypeVar("Payload")

STANDARD_CONFIG: Final = (
    Member("interval", "interval", timedelta, required=False, default=timedelta(minutes=1)),
    Member("take_existing", "take_existing", bool, required=False, default=False),
)
# Beyond those of the latest reply, and twice as many as the longest reply so far had.
_IDS_REMEMBERED: Final = 1_000
_MOST_PAGES_SKIPPED: Final = 1_000
_check_json: Final = conformer(JSON)


@dataclass(frozen=True)
class Item(Generic[Payload]):
    """An item of a poll, with the id that tells it from the others. An id starts at most one run.

    An item with a `problem` becomes a dead letter with that reason, and its payload need not fit its type.
    Such a letter never starts a run, unless `is_whole` says that the payload lacks nothing.
    """

    payload: Payload
    id: str | None = None
    problem: str | None = None
    is_whole: bool = False


@dataclass(frozen=True)
class BoundPoll:
    manifest: TriggerManifest
    function: Callable[..., Any]
    inputs: Inputs
    cursor: Shape

    def call(
        self, ctx: Context, config: Mapping[str, Value], cursor: Value
    ) -> tuple[list[Item[Value]], Value]:
        """The new items, and the cursor to store with them. `cursor` is None for a first poll only."""
        if cursor is None and not config.get("take_existing") and "take_existing" in self.inputs.added:
            return [], self._skip_existing(ctx, config)
        state = cursor or {"position": None, "seen": []}
        items, position = self._fetch(ctx, config, state["position"])
        seen, longest = state["seen"], max(len(items), state.get("longest", len(state["seen"])))
        reached = {"position": position, "seen": _remember(items, seen, longest), "longest": longest}
        return _unseen(items, seen), reached

    def _skip_existing(self, ctx: Context, config: Mapping[str, Value]) -> Value:
        position, page_size = None, 1
        seen: list[str] = []
        for _ in range(_MOST_PAGES_SKIPPED):
            items, reached = self._fetch(ctx, config, position)
            # One that is put right later has still been there from the start.
            items = [replace(item, problem=None) for item in items]
            if seen and len(_unseen(items, seen)) * 2 < len(items):
                # The same items again, so the few others are really new.
                return {"position": position, "seen": seen}
            seen = _remember(items, seen, len(items))
            # A function may return one page at a time. A shorter page is the last.
            if len(items) < page_size or reached == position:
                return {"position": reached, "seen": seen}
            position, page_size = reached, len(items)
        raise ActionError(
            "poll.backlog",
            f"{self.manifest.name} found no end to the existing items in {_MOST_PAGES_SKIPPED} calls. "
            "Set take_existing, or give the function that parameter and let it find the present itself.",
        )

    def _fetch(
        self, ctx: Context, config: Mapping[str, Value], position: Value
    ) -> tuple[list[Item[Value]], Value]:
        name = self.manifest.name
        try:
            cursor = None if position is None else self.cursor.load(position)
        except Exception as error:
            message = f"The stored cursor of {name} no longer fits its type: {describe_refusal(error)}"
            raise ActionError("action.input", message) from None
        match invoke(self.function, ctx, self.inputs.keywords(config) | {"cursor": cursor}):
            case [[*items], reached]:
                return [_plain_item(item) for item in items], plain_result(name, reached)
        raise ActionError("action.output", f"{name} must return a list of items and a cursor.")


def _plain_item(given: object) -> Item[Value]:
    """Return the item as it can be stored. One that cannot has a problem, and a likeness of its payload."""
    item = given if isinstance(given, Item) else Item(given)
    id = None if item.id is None else likeness(str(item.id))
    try:
        payload = to_plain(item.payload)
        # Only checked: its numbers keep their digits for the trigger's own type.
        _check_json(payload)
        return replace(item, payload=payload, id=id)
    except (NotJson, Mismatch) as problem:
        return Item(likeness(item.payload), id, item.problem or f"The item {problem}.")


def _mark(item_id: str) -> str:
    return hashlib.blake2b(item_id.encode(), digest_size=10).hexdigest()


def _mark_of(item: Item[Value], known: set[str]) -> str:
    """A new item with a problem has a mark of its own, so that it comes again once it is put right."""
    mark = _mark(item.id or "")
    return mark if item.problem is None or mark in known else f"!{mark}"


def _unseen(items: Sequence[Item[Value]], seen: list[str]) -> list[Item[Value]]:
    known, new = set(seen), []
    for item in items:
        if item.id is not None:
            if (mark := _mark_of(item, known)) in known:
                continue
            known.add(mark)
        new.append(item)
    return new


def _remember(items: Sequence[Item[Value]], seen: list[str], longest: int) -> list[str]:
    """Return the marks to keep, latest first. A reply that is short for a moment displaces none."""
    known = set(seen)
    latest = dict.fromkeys(_mark_of(item, known) for item in items if item.id is not None)
    if not latest:
        # An empty reply may only mean "not modified".
        return seen
    return [*latest, *[mark for mark in seen if mark not in latest][: 2 * longest + _IDS_REMEMBERED]]


def payload_annotation(returned: object) -> object:
    """The `T` of `tuple[list[T], Cursor]` or `tuple[list[Item[T]], Cursor]`."""
    parts = typing.get_args(returned)
    is_pair = typing.get_origin(returned) is tuple and len(parts) == 2
    if not is_pair or typing.get_origin(parts[0]) not in (list, Sequence):
        raise DeclarationError("it must be annotated to return tuple[list[Payload], Cursor]")
    (item,) = typing.get_args(parts[0])
    if item is Item:
        return Any
    return typing.get_args(item)[0] if typing.get_origin(item) is Item else item


def with_interval_check(check: Check | None) -> Check:
    def check_poll(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if literals.get("interval", timedelta.max) <= timedelta(0):
            yield "interval", "The interval must be longer than zero."
        if check:
            yield from check(literals) or ()

    return check_poll
