"""A worker's calls about an attempt: claiming it, renewing its lease, and leaving it for another."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple
from urllib.parse import quote, unquote

from workfile_celery.plan.manifest import Risk
from workfile_celery.plan.record import Record
from workfile_celery.project.connection_limits import ConnectionLimits
from workfile_celery.store import journal, rewinds
from workfile_celery.store.codec import Packed
from workfile_celery.store.journal import Position, Tail
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.store import REPLICA_WAIT_MS, Store, as_word
from workfile_celery.store.versioning import Newer
from workfile_celery.store.watches import Watch, decode_watch

_WAITS_AT_ONCE: Final = 200


class InLine(NamedTuple):
    """An attempt's place in its connection's line, with the slots that are `taken` and the limits."""

    connection: str
    ahead: int
    taken: int
    concurrency: int | None
    rate: int | None
    per_ms: int | None


class Held(Record, frozen=True):
    """A claim as a script takes it, with the attempt's latest `progress` if the store lacks that."""

    run: str
    attempt: str
    nonce: str
    progress: Packed | None = None


class Claimed(NamedTuple):
    """The journal's `tail`. A write may be made only if its claim `is_replicated`."""

    tail: Tail
    is_replicated: bool


def claim(
    store: Store,
    ref: AttemptRef,
    queue: str,
    position: Position,
    nonce: str,
    record: Packed,
    lease_ms: int,
    limits: ConnectionLimits | None,
    risk: Risk,
    witness: rewinds.Witness,
) -> Claimed | Newer | Literal["waiting", "gone", "stale"]:
    """Claim the attempt, and note `record` in the journal.

    If it is not the caller's, it is `waiting` for its connection, `gone`, or this claim's and `stale`.
    """
    parameters = {
        "run": ref.run,
        "attempt": ref.key,
        "queue": queue,
        "nonce": nonce,
        "input": record,
        "lease_ms": lease_ms,
        "limit": limits and _limit(limits),
        "after": position.after,
        "seen": position.seen,
    }
    if risk == "read":
        (verdict, *rest), is_replicated = store.checked("carries_on", "claim", **parameters), False
    else:
        (verdict, *rest), is_replicated = _claim_write(store, parameters, lease_ms, risk, witness)
    if verdict == b"claimed":
        return Claimed(journal.as_tail(rest[0]), is_replicated)
    return Newer(rest[0]) if verdict == b"newer_format" else as_word(verdict)


def _claim_write(
    store: Store, parameters: Mapping[str, object], lease_ms: int, risk: Risk, witness: rewinds.Witness
) -> tuple[Any, bool]:
    """Even a keyed write waits for replicas, for a failover could otherwise forget the run that made it."""
    # A replica that does not answer may have been promoted, and the second try then reaches it.
    tries_left = 2
    while True:
        marked = {"unsafe": True, "mark": witness.mark} if risk == "unsafe_write" else {}
        reply, is_replicated = _try_replicated(store, "claim", {**parameters, **marked}, lease_ms, risk)
        if reply[0] == b"rewound":
            rewinds.report()
        elif reply[0] == b"again":
            time.sleep(reply[1] / 1000)
        elif is_replicated or not (tries_left := tries_left - 1):
            if marked and is_replicated and reply[0] == b"claimed":
                witness.saw(reply[2])
            return reply, is_replicated


def replicas_answer(store: Store, lease_ms: int, risk: Risk) -> bool:
    """Return whether the claim on such a write would now reach enough replicas."""
    return _try_replicated(store, "now", {}, lease_ms, risk)[1]


def _try_replicated(
    store: Store, name: str, parameters: Mapping[str, object], lease_ms: int, risk: Risk
) -> tuple[Any, bool]:
    # An unsafe write never gives up on the replicas that the operator has asked for.
    at_least = store.policy.replicas or 0 if risk == "unsafe_write" else 0
    # Both tries fit into one lease.
    return store.try_replicated("carries_on", name, parameters, min(lease_ms // 3, REPLICA_WAIT_MS), at_least)


def _limit(limits: ConnectionLimits) -> dict[str, str | int]:
    # Quoted, because the name becomes part of a member of `due`, where `|` separates.
    limit: dict[str, str | int] = {"connection": quote(limits.connection, safe="")}
    if limits.concurrency:
        limit["concurrency"] = limits.concurrency
    if limits.rate:
        limit |= {"rate": limits.rate.attempts, "per_ms": limits.rate.per_ms}
    return limit


def renew(store: Store, held: Sequence[Held], lease_ms: int) -> list[bool]:
    """Extend the lease of each attempt, and store its progress. Returns whether each claim still stood."""
    return [verdict == b"renewed" for verdict in store.script("renew", claims=held, lease_ms=lease_ms)]


def decline(
    store: Store, run: str, attempt: str, note: str, longest_ms: int, *, token: str | None, nonce: str | None
) -> bool:
    """Give back the attempt, or with an empty one the deciding, unspent. Returns False if it was gone."""
    verdict = store.script(
        "decline", run=run, attempt=attempt, note=note, longest_ms=longest_ms, token=token, nonce=nonce
    )
    return bool(verdict != b"gone")


def read_waits(store: Store, run: str, attempts: Sequence[str]) -> dict[str, InLine | Watch]:
    """Return those of the attempts that wait in a connection's line, or for an existing task."""
    pieces = (attempts[at : at + _WAITS_AT_ONCE] for at in range(0, len(attempts), _WAITS_AT_ONCE))
    rows = [row for piece in pieces for row in store.script("read_attempt_waits", run=run, attempts=piece)]
    return {
        attempt.decode(): decode_watch(*rest) if kind == b"task" else _in_line(*rest)
        for attempt, kind, *rest in rows
    }


def _in_line(connection: bytes, ahead: int, taken: int, *limits: bytes | None) -> InLine:
    concurrency, rate, per_ms = (int(limit) if limit else None for limit in limits)
    return InLine(unquote(connection.decode()), ahead, taken, concurrency, rate, per_ms)
