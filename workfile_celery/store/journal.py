"""Reading a run's stream, a bounded piece at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workfile_celery.errors import WorkfileError
from workfile_celery.store import versioning
from workfile_celery.store.records import RawRecord, number_of
from workfile_celery.store.store import Store


class Tail(NamedTuple):
    """What include/journal.lua's `read_tail` gives. `records` may stop short of `head`."""

    format: int
    now_ms: int
    head: int
    snapshot: bytes | None
    after: int
    records: Sequence[RawRecord]


def as_tail(reply: Sequence[Any]) -> Tail:
    tail = Tail(*reply)
    check_format(tail.format)
    return tail


def check_format(stored: int) -> None:
    versioning.check_format(stored, "The run")


def no_such_run(run: str) -> WorkfileError:
    return WorkfileError(
        "run.not_found", f"There is no run {run}. It may have been removed after its retention."
    )


def read_tail(
    store: Store, run: str, after: int, *, use_snapshot: bool, seen: tuple[int, int] | None = None
) -> Tail:
    reply = store.script("read", run=run, after=after, use_snapshot=use_snapshot, seen=seen)
    if reply is None:
        raise no_such_run(run)
    return as_tail(reply)


def read_records(store: Store, run: str, after: int = 0) -> Iterator[RawRecord]:
    while True:
        tail = read_tail(store, run, after, use_snapshot=False)
        yield from tail.records
        if not tail.records or (after := number_of(tail.records[-1])) >= tail.head:
            return


def read_sealed(store: Store, run: str, seals: Sequence[str]) -> dict[str, bytes]:
    if not seals:
        return {}
    values = store.command("HMGET", store.keys("secrets", run), *seals)
    return {seal: value for seal, value in zip(seals, values, strict=True) if value is not None}
