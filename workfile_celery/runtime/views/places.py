"""Where the runs that a list may show stand in it, whether they are in Redis or in the archive."""

import functools
from collections.abc import Iterator, Sequence

from workfile_celery.archive import Archive, archive_of
from workfile_celery.store import archived, finding, runs
from workfile_celery.store.finding import Lookup
from workfile_celery.store.paging import CHUNK, Place
from workfile_celery.store.store import Store


def newest_first(
    store: Store,
    lookup: Lookup | None,
    workflows: Sequence[str] | None = None,
    status: str | None = None,
    since_ms: int | None = None,
    until_ms: int | None = None,
    after: Place | None = None,
) -> Iterator[Place]:
    """Yield runs as `runs.newest_first` does. The caller tests workflow, status and `Lookup.finds`."""
    if lookup is None:
        return runs.newest_first(store, workflows, status, since_ms, until_ms, after)
    after, oldest = runs.bounds(since_ms, until_ms, after)
    live = finding.live_newest_first(store, lookup, workflows, status, after, oldest)
    archive = archive_of(store) if status is None or status in archived.STATUSES else None
    if archive is None:
        return live
    return archived.across(live, functools.partial(_moved, archive, lookup, workflows, status), after, oldest)


def _moved(
    archive: Archive,
    lookup: Lookup,
    workflows: Sequence[str] | None,
    status: str | None,
    after: Place | None,
    oldest: int | None,
) -> Iterator[Place]:
    from workfile_celery.archive.finding import Search

    search = Search(archive.namespace, lookup, workflows, status)
    while True:
        places = archive.read(functools.partial(search.places, after=after, oldest=oldest, count=CHUNK))
        yield from places
        if len(places) < CHUNK:
            return
        after = places[-1]
