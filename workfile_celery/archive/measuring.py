"""Reading what `workfile stats` needs of the archived runs, without their journals."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from workfile_celery.archive import packing
from workfile_celery.archive.reading import below, is_storable
from workfile_celery.archive.tables import runs
from workfile_celery.store.paging import Place
from workfile_celery.store.runs import is_dry


class Measured(NamedTuple):
    created_us: int
    id: str
    workflow: str
    status: str
    started_ms: int | None
    ended_ms: int
    step_times: bytes | None
    fields: bytes

    @property
    def dry_run(self) -> bool:
        return is_dry(packing.fields_in(self.fields))


def measured(
    connection: Connection,
    namespace: str,
    workflow: str | None,
    after: Place | None,
    oldest: int | None,
    count: int,
) -> list[Measured]:
    """Return up to `count` runs below `after`, newest first."""
    query = select(*(runs.c[name] for name in Measured._fields))
    query = query.where(runs.c.namespace == namespace, *below(after, runs.c.created_us, runs.c.id))
    if workflow is not None:
        query = query.where(runs.c.workflow == (workflow if is_storable(workflow) else ""))
    if oldest is not None:
        query = query.where(runs.c.created_us >= oldest)
    query = query.order_by(runs.c.created_us.desc(), runs.c.id.desc()).limit(count)
    return list(map(Measured._make, connection.execute(query)))
