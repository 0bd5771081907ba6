"""Alembic's revisions of the archive's tables, with a version table of their own."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from sqlalchemy import Connection, column, func, inspect, select, table

from workfile_celery.errors import WorkfileError

VERSION_TABLE: Final = "workfile_archive_version"
# Oldest first. A process that finds the last one in the database need not load Alembic.
REVISIONS: Final = ("0001",)


def revision_of(connection: Connection) -> str | None:
    """Return the revision that the tables have, or None if there are none. Raises for a later release's."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE)))
    if found is not None and found not in REVISIONS:
        message = (
            f"A later release has brought the archive's tables to revision {found}. Upgrade this process."
        )
        raise WorkfileError("unsupported.format", message)
    return found


def upgrade(connection: Connection) -> None:
    """Bring the tables to the last revision, and commit. Any number of processes may try at once."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    connection.rollback()
    with _alone(connection):
        command.upgrade(config, REVISIONS[-1])
        connection.commit()


@contextmanager
def _alone(connection: Connection) -> Iterator[None]:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
    elif connection.dialect.name == "postgresql":
        number = int.from_bytes(hashlib.sha256(VERSION_TABLE.encode()).digest()[:7])
        connection.execute(select(func.pg_advisory_xact_lock(number)))
        yield
    else:
        # MySQL commits at each CREATE, so this lock is the connection's.
        if not connection.scalar(select(func.get_lock(VERSION_TABLE, 60))):
            raise WorkfileError(
                "archive.unreachable", "Another process is still upgrading the archive's tables."
            )
        try:
            yield
        finally:
            connection.invalidate()
