"""Reading a run's stream, a bounded piece at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workfile_celery.errors import WorkfileError
from workfile_celery.store import archived, versioning
from workfile_celery.store.records import RawRecord, as_record
from workfile_celery.store.store import Store


class Position(NamedTuple):
    """How far a reader has got: its last record, and the number and time of the last that it read.

    By `seen`, a script can tell that a failover has lost that record.
    """

    after: int = 0
    seen: tuple[int, int] | None = None


class Tail(NamedTuple):
    """The records after a position, which may stop short of `head`. Its reader checks the `format`."""

    format: int
    now_ms: int
    head: int
    snapshot: bytes | None
    after: int
    records: Sequence[RawRecord]


def as_tail(reply: Sequence[Any]) -> Tail:
    format, now_ms, head, snapshot, after, rows = reply
    return Tail(format, now_ms, head, snapshot, after, [as_record(*row) for row in rows])


def check_format(stored: int) -> None:
    versioning.check_format(stored, "The run")


def no_such_run(run: str) -> WorkfileError:
    return WorkfileError(
        "run.not_found", f"There is no run {run}. It may have been removed after its retention."
    )


def read_tail(store: Store, run: str, position: Position, *, use_snapshot: bool) -> Tail:
    """Return the next records, from Redis or else from the archive."""
    tail = live_tail(store, run, position, use_snapshot=use_snapshot) or _archived_tail(store, run, position)
    if tail is None:
        raise no_such_run(run)
    check_format(tail.format)
    return tail


def live_tail(store: Store, run: str, position: Position, *, use_snapshot: bool) -> Tail | None:
    """Return None if Redis does not have the run."""
    reply = store.script("read", run=run, after=position.after, seen=position.seen, use_snapshot=use_snapshot)
    return None if reply is None else as_tail(reply)


def _archived_tail(store: Store, run: str, position: Position) -> Tail | None:
    if (archive := archived.of(store)) is None:
        return None
    after = position.after
    if position.seen:
        # As in Redis, a reader begins again if a failover has lost the record that it last saw.
        there = archive.piece(run, position.seen[0] - 1)
        if not (there and there.records and there.records[0][:2] == position.seen):
            after = 0
    piece = archive.piece(run, after)
    return piece and Tail(piece.format, store.now_ms(), piece.head, None, after, piece.records)


def read_records(store: Store, run: str, after: int = 0) -> Iterator[RawRecord]:
    while True:
        tail = read_tail(store, run, Position(after), use_snapshot=False)
        yield from tail.records
        if not tail.records or (after := tail.records[-1].number) >= tail.head:
            return


def read_sealed(store: Store, run: str, seals: Sequence[str]) -> dict[str, bytes]:
    if not seals:
        return {}
    values = store.command("HMGET", store.keys("secrets", run), *seals)
    return {seal: value for seal, value in zip(seals, values, strict=True) if value is not None}
