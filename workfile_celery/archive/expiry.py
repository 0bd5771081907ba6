"""Removing the archived runs whose retention is over."""

from collections.abc import Iterator
from typing import Final

import msgspec
from sqlalchemy import Connection, func, select, update

from workfile_celery.archive import removal
from workfile_celery.archive.tables import archives, runs
from workfile_celery.project.config import Retention
from workfile_celery.store import archived, beats
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.store import Store

AT_ONCE: Final = 500


def remove_some(connection: Connection, store: Store) -> removal.Removed:
    """Remove up to `AT_ONCE`, under the namespace's lock."""
    spans_ms, now_ms, expired = _spans_ms(connection, store), store.now_ms(), list[str]()
    for workflow in _workflows(connection, store.namespace):
        for status in archived.STATUSES:
            name = "succeeded" if status == "succeeded" else "ended"
            expired += connection.scalars(
                select(runs.c.id)
                .where(
                    runs.c.namespace == store.namespace, runs.c.workflow == workflow, runs.c.status == status
                )
                .where(runs.c.ended_ms <= now_ms - spans_ms.get(f"{name}|{workflow}", spans_ms[name]))
                .where(runs.c.format <= STORE_FORMAT)
                .order_by(runs.c.ended_ms)
                .limit(AT_ONCE - len(expired))
            )
        if len(expired) == AT_ONCE:
            break
    return removal.remove_runs(connection, store.namespace, expired)


def _spans_ms(connection: Connection, store: Store) -> dict[str, int]:
    """Return the fleet's retention. A new Redis has none, which must not cut a year's history to a week's."""
    own_row = archives.c.namespace == store.namespace
    noted = connection.scalar(select(archives.c.retention).where(own_row))
    last = msgspec.json.decode(noted, type=dict[str, int]) if noted else {}
    stored = beats.stored_retention(store)
    if stored and stored != last:
        connection.execute(update(archives).where(own_row).values(retention=msgspec.json.encode(stored)))
    return stored or last or beats.spans_of(Retention())


def _workflows(connection: Connection, namespace: str) -> Iterator[str]:
    """Yield the names with one look into an index for each, where DISTINCT would read every row."""
    name: str | None = ""
    while name := connection.scalar(
        select(func.min(runs.c.workflow)).where(runs.c.namespace == namespace, runs.c.workflow > name)
    ):
        yield name
