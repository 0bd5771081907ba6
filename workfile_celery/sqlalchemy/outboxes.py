"""`start`, `trigger` and `emit`, as rows in a session's transaction."""

import asyncio
from typing import Any, TypeAlias, TypeVar, overload

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import greenlet_spawn

from workfile_celery.client import deferred
from workfile_celery.client.deferred import Key
from workfile_celery.outbox import Row, process
from workfile_celery.sqlalchemy import sessions
from workfile_celery.sqlalchemy.table import SqlTable, define

AnySession: TypeAlias = Session | scoped_session[Any]
AnyAsyncSession: TypeAlias = AsyncSession | async_scoped_session[Any]
T = TypeVar("T")


def _checked(given: object, kind: type[T]) -> T:
    if not isinstance(given, kind):
        raise TypeError(
            "Outbox takes an Engine and a Session, and AsyncOutbox an AsyncEngine and an AsyncSession. "
            f"This is of the type {type(given).__name__}."
        )
    return given


class _Outbox:
    def __init__(self, engine: sa.Engine, metadata: sa.MetaData | None) -> None:
        self.table = define(sa.MetaData() if metadata is None else metadata)
        self._rows = SqlTable(self.table, engine)
        process.register(self._rows)


class Outbox(_Outbox):
    """The outbox of one database. Making it connects to nothing.

    It adds its `table` to the `metadata`, for `create_all` or Alembic to create.
    """

    def __init__(self, engine: sa.Engine, metadata: sa.MetaData | None = None) -> None:
        super().__init__(_checked(engine, sa.Engine), metadata)

    @overload
    def start(
        self, session: AnySession, workflow: str, inputs: Any = None, *, dry_run: bool = False
    ) -> str: ...

    @overload
    def start(
        self,
        session: AnySession,
        workflow: str,
        inputs: Any = None,
        *,
        idempotency_key: Key,
        dry_run: bool = False,
    ) -> str | None: ...

    def start(
        self,
        session: AnySession,
        workflow: str,
        inputs: Any = None,
        *,
        idempotency_key: Key = None,
        dry_run: bool = False,
    ) -> str | None:
        """Start a deployed workflow when the session commits, and return the id that its run will have.

        With an `idempotency_key` it returns None, since the key may lead to an earlier run.
        """
        row = self._write(session, deferred.start(workflow, inputs, idempotency_key, dry_run))
        return row if idempotency_key is None else None

    def trigger(
        self,
        session: AnySession,
        workflow: str,
        payload: Any,
        *,
        id: Key = None,
        entry: str | None = None,
    ) -> None:
        """Deliver an event to a deployed workflow when the session commits."""
        self._write(session, deferred.trigger(workflow, payload, id, entry))

    def emit(
        self,
        session: AnySession,
        event: str,
        payload: Any = None,
        *,
        id: Key = None,
        run: Key = None,
    ) -> None:
        """Publish an event, or address it to one run, when the session commits."""
        self._write(session, deferred.emit(event, payload, id, run))

    def sweep(self) -> int:
        """Send what has been left in every outbox of this process, and return how many rows that was."""
        return process.sweep()

    def unsent(self) -> list[Row]:
        """Return the rows that are still to be sent, or were refused."""
        return list(self._rows.unsent())

    def retry(self, id: str) -> None:
        """Have the next sweep send a refused row again."""
        self._rows.retry(id)

    def discard(self, id: str) -> None:
        """Delete a refused or delayed row."""
        self._rows.discard(id)

    def _write(self, session: AnySession, call: deferred.Call) -> str:
        own = session() if isinstance(session, scoped_session) else session
        return sessions.write(_checked(own, Session), self.table, call)


class AsyncOutbox(_Outbox):
    """`Outbox` for an `AsyncSession`. The event loop goes on while it waits for Redis."""

    def __init__(self, engine: AsyncEngine, metadata: sa.MetaData | None = None) -> None:
        super().__init__(_checked(engine, AsyncEngine).sync_engine, metadata)

    @overload
    async def start(
        self, session: AnyAsyncSession, workflow: str, inputs: Any = None, *, dry_run: bool = False
    ) -> str: ...

    @overload
    async def start(
        self,
        session: AnyAsyncSession,
        workflow: str,
        inputs: Any = None,
        *,
        idempotency_key: Key,
        dry_run: bool = False,
    ) -> str | None: ...

    async def start(
        self,
        session: AnyAsyncSession,
        workflow: str,
        inputs: Any = None,
        *,
        idempotency_key: Key = None,
        dry_run: bool = False,
    ) -> str | None:
        row = await self._write(session, deferred.start(workflow, inputs, idempotency_key, dry_run))
        return row if idempotency_key is None else None

    async def trigger(
        self,
        session: AnyAsyncSession,
        workflow: str,
        payload: Any,
        *,
        id: Key = None,
        entry: str | None = None,
    ) -> None:
        await self._write(session, deferred.trigger(workflow, payload, id, entry))

    async def emit(
        self,
        session: AnyAsyncSession,
        event: str,
        payload: Any = None,
        *,
        id: Key = None,
        run: Key = None,
    ) -> None:
        await self._write(session, deferred.emit(event, payload, id, run))

    async def sweep(self) -> int:
        return await asyncio.to_thread(process.sweep)

    async def unsent(self) -> list[Row]:
        return await greenlet_spawn(lambda: list(self._rows.unsent()))

    async def retry(self, id: str) -> None:
        await greenlet_spawn(self._rows.retry, id)

    async def discard(self, id: str) -> None:
        await greenlet_spawn(self._rows.discard, id)

    async def _write(self, session: AnyAsyncSession, call: deferred.Call) -> str:
        own = session() if isinstance(session, async_scoped_session) else session
        return await _checked(own, AsyncSession).run_sync(sessions.write, self.table, call)
