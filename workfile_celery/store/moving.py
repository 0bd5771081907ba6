"""The mover's calls: finding and reading ended runs, and dropping those that the archive has.

A run's stamp changes with anything that reaches it, such as a late result or a retry. A run is dropped only
if it still has the stamp that it was read with.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from workfile_celery.store import journal
from workfile_celery.store.records import RawRecord, as_record
from workfile_celery.store.store import Store, as_fields

_EXAMINED_AT_ONCE: Final = 500
_SENT_AT_ONCE: Final = 125
_READ_AT_ONCE_BYTES: Final = 4 * 1024 * 1024


class EndedRun(NamedTuple):
    """`records` are the first of the `head` that its journal has."""

    id: str
    stamp: str
    fields: dict[str, bytes]
    head: int
    records: list[RawRecord]

    @property
    def digests(self) -> list[str]:
        """Its last plan, and then any that it had before."""
        earlier = self.fields.get("earlier_plans", b"").decode().split()
        return list(dict.fromkeys([self.fields["digest"].decode(), *earlier]))


class Movers(NamedTuple):
    """What Redis knows of the fleet's archive. Ages are None where there has been no such thing."""

    address: str
    moved: int
    # Since a mover last finished a pass; since one last tried; and why that one failed, if it did.
    done_age_ms: int | None
    tried_age_ms: int | None
    problem: str | None
    # The ended runs that are in Redis.
    waiting: int


def movable(store: Store, status: str, settle_ms: int) -> Iterator[str]:
    """Yield the runs with this status that ended `settle_ms` ago or more, oldest first."""
    after = "-inf"
    while after:
        runs, reached = store.script(
            "find_movable", status=status, after=after, settle_ms=settle_ms, count=_EXAMINED_AT_ONCE
        )
        yield from (run.decode() for run in runs)
        after = reached.decode()


def read(store: Store, runs: Sequence[str]) -> tuple[int, list[EndedRun]]:
    """Return how many it has looked at, and those that have ended. It stops early at large runs."""
    done, size, ended = 0, 0, list[EndedRun]()
    while done < len(runs) and size < _READ_AT_ONCE_BYTES:
        count, read_bytes, rows = store.script("read_ended", runs=runs[done : done + _SENT_AT_ONCE])
        done, size = done + count, size + read_bytes
        ended += [
            EndedRun(id.decode(), stamp.decode(), as_fields(flat), head, [as_record(*row) for row in records])
            for id, stamp, flat, head, records in rows
        ]
    return done, ended


def pieces(store: Store, run: EndedRun) -> Iterator[Sequence[RawRecord]]:
    """Yield the run's journal as it was when the run was read, a bounded piece at a time."""
    piece: Sequence[RawRecord] = run.records
    while piece:
        yield piece
        if (after := piece[-1].number) >= run.head:
            return
        tail = journal.live_tail(store, run.id, journal.Position(after), use_snapshot=False)
        piece = tail.records[: run.head - after] if tail else []
    raise journal.no_such_run(run.id)


def plan_text(store: Store, digest: str) -> bytes | None:
    text: bytes | None = store.command("GET", store.keys("plan", digest))
    return text


def drop(store: Store, runs: Sequence[EndedRun]) -> int:
    """Remove the runs that are still as they were read, and return how many went."""
    left, dropped = [(run.id, run.stamp) for run in runs], 0
    while left:
        done, count = store.script("drop_archived", runs=left[:_SENT_AT_ONCE])
        left, dropped = left[done:], dropped + count
    return dropped


def new_retries(store: Store) -> dict[str, str]:
    """Return the retries of archived runs that the archive may not have heard of, by original."""
    _, flat = store.command("HSCAN", store.keys("archive_retries"), 0, "COUNT", 1000)
    return {run: retry.decode() for run, retry in as_fields(flat).items()}


def forget_retries(store: Store, retries: Mapping[str, str]) -> None:
    if retries:
        store.script("forget_retries", retries=retries)


def report(store: Store, *, address: str | None = None, problem: str | None = None) -> None:
    """Note that a mover has finished a pass with the archive at this address, or why it could not."""
    store.script("report_mover", address=address, problem=problem)


def movers(store: Store) -> Movers | None:
    """Return None if the fleet has no archive."""
    now_ms, waiting, (address, moved, *times_ms, problem) = store.script("read_archive")
    if address is None:
        return None
    done, tried = (at_ms and max(0, now_ms - int(at_ms)) for at_ms in times_ms)
    return Movers(address.decode(), int(moved or 0), done, tried, problem and problem.decode(), waiting)


def detach(store: Store) -> None:
    """Forget the fleet's archive. Runs then stay in Redis, until a mover brings another."""
    store.replicated("any", "detach_archive")
