"""Runs as records for an auditor or a warehouse: what `show` gives, with what `history` gives."""

from collections.abc import Iterable, Iterator

from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import Value
from workfile_celery.runtime.views import RunSummary
from workfile_celery.runtime.views.history import History, lines_of, waiting_line
from workfile_celery.runtime.views.progress import Progress
from workfile_celery.store.versioning import NEWER_FORMAT


def records_of(
    session: Session, runs: Iterable[RunSummary], *, with_history: bool
) -> Iterator[dict[str, Value]]:
    """Yield a record for each run that is still there. One in a newer format has only what a list shows."""
    for run in runs:
        try:
            yield record_of(session, run.id, with_history=with_history)
        except WorkfileError as refusal:
            if refusal.code == NEWER_FORMAT:
                yield vars(run) | {"newer_format": True}
            elif refusal.code != "run.not_found":
                raise


def record_of(session: Session, run: str, *, with_history: bool) -> dict[str, Value]:
    record = dict(vars(Progress(session.runtime, run).refresh()))
    del record["why"]
    if with_history:
        journal = History(session.store, run)
        lines = [line for turn, accepted_ms in journal.read() for line in lines_of(turn, accepted_ms)]
        record["history"] = [*lines, *map(waiting_line, journal.waiting)]
    return record
