"""The archive's part of an erasure, and its copy of the records of who erased how much."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from workfile_celery.archive import removal
from workfile_celery.archive.archive import Archive
from workfile_celery.archive.tables import blobs, erasures


def remove_runs(archive: Archive, ids: Sequence[str]) -> None:
    """Remove runs that have already left Redis. The lock waits for a mover that read them before that."""
    archive.write(lambda connection: removal.remove_runs(connection, archive.namespace, ids))


def blobs_of(archive: Archive, ids: Sequence[str]) -> set[str]:
    query = select(blobs.c.blob).where(blobs.c.namespace == archive.namespace, blobs.c.run.in_(ids))
    return archive.read(lambda connection: set(connection.scalars(query)))


def save_record(archive: Archive, id: str, at_ms: int, record: bytes) -> None:
    def change(connection: Connection) -> None:
        connection.execute(
            delete(erasures).where(erasures.c.namespace == archive.namespace, erasures.c.id == id)
        )
        row = {"namespace": archive.namespace, "id": id, "at_ms": at_ms, "record": record.decode()}
        connection.execute(insert(erasures), row)

    archive.write(change)


def records(archive: Archive) -> list[tuple[str, bytes]]:
    query = select(erasures.c.id, erasures.c.record).where(erasures.c.namespace == archive.namespace)
    return archive.read(lambda connection: [(id, text.encode()) for id, text in connection.execute(query)])


def empty_log(archive: Archive) -> None:
    """Empty SQLite's write-ahead log, which holds pages as they were. Other databases keep their own logs."""

    def checkpoint(connection: Connection) -> None:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    archive.read(checkpoint)
