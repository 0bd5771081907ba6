"""Removing archived runs for good, under the namespace's lock."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from sqlalchemy import Connection, delete, exists, select

from workfile_celery.archive import tables
from workfile_celery.archive.tables import blobs, earlier_plans, plans, runs

_AT_ONCE: Final = 500


class Removed(NamedTuple):
    """The runs that were there, and the blobs that they referred to. Other runs may refer to those too."""

    runs: list[str]
    blobs: set[str]


def remove_runs(connection: Connection, namespace: str, ids: Sequence[str]) -> Removed:
    """Remove the runs, with their journals, their labels, and the plans that no other archived run needs."""
    removed, digests = Removed([], set()), set[str]()
    for at in range(0, len(ids), _AT_ONCE):
        some = ids[at : at + _AT_ONCE]
        for id, digest in connection.execute(
            select(runs.c.id, runs.c.digest).where(runs.c.namespace == namespace, runs.c.id.in_(some))
        ):
            removed.runs.append(id)
            digests.add(digest)
        for found, column in ((digests, earlier_plans.c.digest), (removed.blobs, blobs.c.blob)):
            of = column.table.c
            found.update(
                connection.scalars(select(column).where(of.namespace == namespace, of.run.in_(some)))
            )
        delete_rows(connection, namespace, some)
    for digest in digests:
        unused = [
            ~exists().where(table.c.namespace == namespace, table.c.digest == digest)
            for table in (runs, earlier_plans)
        ]
        connection.execute(
            delete(plans).where(plans.c.namespace == namespace, plans.c.digest == digest, *unused)
        )
    return removed


def delete_rows(connection: Connection, namespace: str, ids: Sequence[str]) -> None:
    """Delete the runs' own rows, and leave their plans."""
    if ids:
        connection.execute(delete(runs).where(runs.c.namespace == namespace, runs.c.id.in_(ids)))
        for table in tables.PARTS:
            connection.execute(delete(table).where(table.c.namespace == namespace, table.c.run.in_(ids)))
