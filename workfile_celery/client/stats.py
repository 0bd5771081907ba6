"""The statistics of a selection of runs, from Redis and the archive."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final

from workfile_celery.archive import Archive, archive_of
from workfile_celery.client.naming import listed_name
from workfile_celery.client.selection import Selector, period_of, select
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.views.stats import Stats, WorkflowStats
from workfile_celery.store import journal, moving, paging, runs, step_times
from workfile_celery.store.paging import Place
from workfile_celery.store.records import RawRecord
from workfile_celery.store.store import Store
from workfile_celery.store.versioning import NEWER_FORMAT

_ROWS_AT_ONCE: Final = 1_000


def stats(session: Session, selector: Selector) -> list[WorkflowStats]:
    """Return them by workflow, without dry runs.

    A run counts in the period in which it was created, with all its steps.
    """
    store, totals = session.store, Stats()
    if replace(selector, workflow=None, since=None, until=None):
        for chunk in paging.in_chunks((0, run.id) for run in select(session, selector)):
            _add_from_journals(store, totals, runs.read(store, chunk))
        return totals.by_workflow()
    workflow = selector.workflow and listed_name(session, selector.workflow)
    after, oldest = runs.bounds(*period_of(selector, session.runtime.clock.now_ms()), None)
    archive, counted = archive_of(store), set[str]()
    # Redis comes first, so a run that moves meanwhile is met in the archive.
    live = runs.live_newest_first(store, None if workflow is None else [workflow], None, after, oldest)
    for chunk in paging.in_chunks(live):
        added = _add_from_journals(store, totals, runs.read_live(store, chunk))
        counted.update(added if archive else ())
    if archive:
        _add_archived(archive, totals, workflow, after, oldest, counted)
    return totals.by_workflow()


def _add_from_journals(store: Store, totals: Stats, found: Sequence[runs.StoredRun]) -> list[str]:
    """Return the ids of those that were still there. A run in a newer format counts without its steps."""
    added = []
    for run, records in _with_journals(store, [run for run in found if not run.dry_run]):
        try:
            steps = step_times.read(records, store.codec)
        except WorkfileError as refusal:
            if refusal.code == "run.not_found":
                continue
            if refusal.code != NEWER_FORMAT:
                raise
            steps = {}
        totals.add(run.workflow, run.status, run.started_ms, run.ended_ms, steps)
        added.append(run.id)
    return added


def _with_journals(
    store: Store, found: Sequence[runs.StoredRun]
) -> Iterator[tuple[runs.StoredRun, Iterator[RawRecord]]]:
    """The short journals of ended runs come many to a call."""
    done = 0
    while done < len(found):
        count, ended = moving.read(store, [run.id for run in found[done:]])
        whole = {run.id: run.records for run in ended if len(run.records) == run.head}
        for run in found[done : done + count]:
            yield run, iter(whole[run.id]) if run.id in whole else journal.read_records(store, run.id)
        done += count


def _add_archived(
    archive: Archive,
    totals: Stats,
    workflow: str | None,
    after: Place | None,
    oldest: int | None,
    counted: set[str],
) -> None:
    from workfile_celery.archive.measuring import measured

    read = functools.partial(measured, namespace=archive.namespace, workflow=workflow, oldest=oldest)
    while rows := archive.read(functools.partial(read, after=after, count=_ROWS_AT_ONCE)):
        for row in rows:
            if row.id not in counted and not row.dry_run:
                steps = step_times.unpack(row.step_times) if row.step_times else {}
                totals.add(row.workflow, row.status, row.started_ms, row.ended_ms, steps)
        after = rows[-1].created_us, rows[-1].id
