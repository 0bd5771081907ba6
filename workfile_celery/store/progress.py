"""How far a run's steps have got. Only the latest is kept, outside the journal."""

from typing import NamedTuple

from workfile_celery.plan.record import Record
from workfile_celery.store.store import Store

_SAVED = "saved|"


class Report(Record, frozen=True):
    attempt: int
    done: int | float | None = None
    total: int | float | None = None
    message: str | None = None


class Stored(NamedTuple):
    """By step path: the latest report, after the time that it was stored; and when a checkpoint was saved."""

    reports: dict[str, tuple[int, Report]]
    saved_ms: dict[str, int]


def read(store: Store, run: str) -> Stored:
    stored = Stored({}, {})
    for field, text in store.hashes([store.keys("progress", run)])[0].items():
        at_ms, _, rest = text.partition(b" ")
        if field.startswith(_SAVED):
            stored.saved_ms[field.removeprefix(_SAVED)] = int(at_ms)
        else:
            stored.reports[field] = int(at_ms), store.codec.unpack(rest, Report)
    return stored
