"""The outbox in a database that SQLAlchemy reaches."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.util import await_only, greenlet_spawn

from workfile_celery.outbox.table import LONGEST_NAME, TABLE_NAME, Row, State, Table


def define(metadata: sa.MetaData) -> sa.Table:
    """Return the table, which is added to the metadata unless it is there."""
    key = f"{metadata.schema}.{TABLE_NAME}" if metadata.schema else TABLE_NAME
    if key in metadata.tables:
        return metadata.tables[key]
    # MySQL's plain BLOB ends at 64 KiB.
    binary = sa.LargeBinary().with_variant(LONGBLOB(), "mysql", "mariadb")
    return sa.Table(
        TABLE_NAME,
        metadata,
        # SQLite counts up only a key whose type is INTEGER.
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("id", sa.String(36), nullable=False, unique=True),
        sa.Column("batch", sa.String(32), nullable=False),
        sa.Column("format", sa.SmallInteger(), nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("name", sa.String(LONGEST_NAME), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("data", binary, nullable=False),
        sa.Column("sealed", binary, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("code", sa.String(64), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Index(f"{TABLE_NAME}_state", "state", "position"),
    )


class SqlTable(Table):
    """With an async driver, its methods run where SQLAlchemy's own synchronous ones can, as in `run_sync`."""

    how_to_list = "The outbox's unsent() lists them, for retry(id) or discard(id)."

    def __init__(self, table: sa.Table, bind: sa.Engine | sa.Connection) -> None:
        self._table = table
        self._bind = bind
        self._engine = bind.engine
        schemas = self._engine.get_execution_options().get("schema_translate_map") or {}
        schema = schemas.get(table.schema, table.schema)
        # The query may hold a password too.
        self.name = f"{self._engine.url.set(query={})}" + f" ({schema})" * bool(schema)

    def ready(self, limit: int) -> list[Row]:
        columns, other = self._table.c, self._table.alias().c
        held_up = sa.select(other.batch).where(other.state == "delayed")
        return self._first(limit, columns.state == "new", columns.batch.not_in(held_up))

    def rows(self, state: State | None, after: int, limit: int) -> list[Row]:
        columns = self._table.c
        return self._first(limit, columns.position > after, columns.state == state if state else sa.true())

    def find(self, id: str) -> Row | None:
        return next(iter(self._first(1, self._table.c.id == id)), None)

    def update(self, row: Row, state: State, code: str, message: str) -> None:
        with self._transaction() as connection:
            connection.execute(
                self._table.update().where(self._is(row)).values(state=state, code=code, message=message)
            )

    def reseal(self, row: Row, sealed: bytes) -> None:
        with self._transaction() as connection:
            connection.execute(self._table.update().where(self._is(row)).values(sealed=sealed))

    def delete(self, row: Row) -> None:
        with self._transaction() as connection:
            connection.execute(self._table.delete().where(self._is(row)))

    def apart(self, work: Callable[[Table], int]) -> int:
        def on_own_connection() -> int:
            # The engine's own connections may belong to another event loop, or to the parent of this process.
            pool = self._engine.pool.recreate()
            try:
                with sa.Connection(self._engine, pool.connect()) as connection:
                    return work(SqlTable(self._table, connection))
            finally:
                pool.dispose()

        if self._engine.dialect.is_async:
            return asyncio.run(greenlet_spawn(on_own_connection))
        return on_own_connection()

    def is_settled(self) -> bool:
        # A session that is bound to a connection tells of its commits, so there is nothing to catch up on.
        return False

    def wait(self, future: Future[Any], timeout_s: float) -> None:
        if self._engine.dialect.is_async:
            await_only(_wait(future, timeout_s))
        else:
            super().wait(future, timeout_s)

    def _is(self, row: Row) -> sa.ColumnElement[bool]:
        # SQLite gives a deleted row's position to the next one.
        return (self._table.c.position == row.position) & (self._table.c.id == row.id)

    def _first(self, limit: int, *conditions: sa.ColumnElement[bool]) -> list[Row]:
        query = self._table.select().where(*conditions).order_by(self._table.c.position).limit(limit)
        with self._transaction() as connection:
            rows = [Row(**columns) for columns in connection.execute(query).mappings()]
        # SQLite and MySQL drop the time zone, which was UTC.
        return [
            r if r.created_at.tzinfo else replace(r, created_at=r.created_at.replace(tzinfo=UTC))
            for r in rows
        ]

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        if isinstance(self._bind, sa.Engine):
            with self._bind.begin() as connection:
                yield connection
        elif self._bind.in_transaction():
            yield self._bind
        else:
            with self._bind.begin():
                yield self._bind


async def _wait(future: Future[Any], timeout_s: float) -> None:
    # The caller takes the outcome from the future itself.
    with suppress(Exception):
        await asyncio.wait_for(asyncio.wrap_future(future), timeout_s)
