"""The commonest hand-off, in which a slot goes on with its own run's one next attempt; see go_on.lua."""

from typing import NamedTuple

from workfile_celery.store import slots
from workfile_celery.store.commits import Commit, Result
from workfile_celery.store.journal import Position, Tail
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.operations import Dispatch
from workfile_celery.store.slots import Handed, HandOff, MadeClaim
from workfile_celery.store.store import Store


class WentOn(NamedTuple):
    """The commit and the claim on `ref` are the journal's last records, both stored at `at_ms`."""

    ref: AttemptRef
    at_ms: int
    claim_bytes: int


def send(
    store: Store, position: Position, commit: Commit, result: Result, hand_off: HandOff
) -> WentOn | None:
    """Store the result and the commit, and claim. After None, the caller must send the commit as usual."""
    offer, dispatch = hand_off.offer, _only_dispatch(commit)
    if dispatch is None or dispatch.queue not in offer.queues:
        return None
    ref = dispatch.message.ref
    kind = ref.kind
    place = offer.kinds.find(kind)
    if place < 0 or ref.attempt != 1 or not position.seen or position.seen[0] != commit.head - 1:
        return None
    before, first, rest = offer.record
    claim = before + ref.step + first + rest
    parameters: dict[str, object] = {
        "run": ref.run,
        "seen": position.seen,
        "attempt": result.attempt,
        "nonce": result.nonce,
        "input": result.input,
        "record": commit.record,
        "next": dispatch.attempt,
        "kind": kind,
        "claim": claim,
        "id": offer.id,
        "next_nonce": offer.nonce,
        "lease_ms": offer.lease_ms,
        "timeout_ms": int(dispatch.timeout_ms) if dispatch.timeout_ms else None,
        "unsafe": offer.kinds[place + len(kind)] == "U",
        "mark": offer.mark,
        "gives_way_to": None if offer.has_turn else offer.queues,
    }
    sent_at = hand_off.monotonic()
    reply, is_replicated = slots.exchange(store, "go_on", parameters, must_last=result.unsafe)
    if reply[0] != b"claimed":
        return None
    _, at_ms, mark = reply
    head = commit.head + 2
    tail = Tail(STORE_FORMAT, at_ms, head, None, head, ())
    made = MadeClaim(tail, mark, is_replicated, sent_at, hand_off.monotonic())
    hand_off.handed = Handed(ref, offer.nonce, made)
    return WentOn(ref, at_ms, len(claim))


def _only_dispatch(commit: Commit) -> Dispatch | None:
    if len(commit.operations) != 1 or commit.more or commit.snapshot or commit.status != "running":
        return None
    [operation] = commit.operations
    return operation if type(operation) is Dispatch else None
