"""The Python API on asyncio. Each method is that of `Client` or `Run`, carried out on the event loop."""

import functools
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from workfile_celery.client import arguments as checked
from workfile_celery.client.async_session import AsyncSession
from workfile_celery.client.client import Client
from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.handle import Run, result_of
from workfile_celery.client.reports import Delivery, Retry
from workfile_celery.client.session import settings_for
from workfile_celery.store.pausing import pause_for

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def _awaited(
    method: Callable[Concatenate[Any, P], T], then: Callable[[AsyncSession, T], U], *, writes: bool
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, U]]:
    """Return the async form of a method. `then` makes the handles in its result async too."""

    @functools.wraps(method)
    async def awaited(self: Any, /, *arguments: P.args, **options: P.kwargs) -> U:
        session: AsyncSession = self._session
        carry_out = session.write if writes else session.read
        return then(session, await carry_out(lambda: method(self._blocking, *arguments, **options)))

    return awaited


def _same(_: AsyncSession, result: T) -> T:
    return result


def _handle(session: AsyncSession, run: Run) -> "AsyncRun":
    return AsyncRun(session, run)


def _delivery(session: AsyncSession, given: Delivery[Run]) -> "Delivery[AsyncRun]":
    return Delivery(given.disposition, AsyncRun(session, given.run) if given.run else None, given.reason)


def _retry(session: AsyncSession, given: Retry[Run]) -> "Retry[AsyncRun]":
    return Retry(AsyncRun(session, given.run), given.existed, given.reused, given.repeats, given.notes)


class AsyncRun:
    """A `Run` whose methods are awaited."""

    def __init__(self, session: AsyncSession, blocking: Run) -> None:
        self._session = session
        self._blocking = blocking
        self.id = blocking.id

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"

    async def result(self, timeout: float | timedelta | None = None) -> Any:
        """Wait for the run to end, as `Run.result` does. All the waits of a loop share one connection."""
        if not isinstance(self._blocking._operations, FleetOperations):
            return await self._session.read(lambda: self._blocking.result(timeout))
        timeout_s = checked.seconds(timeout)
        return result_of(await self._session.wait_for(self.id, timeout_s), timeout_s)

    status = _awaited(Run.status, _same, writes=False)
    info = _awaited(Run.info, _same, writes=False)
    steps = _awaited(Run.steps, _same, writes=False)
    holds = _awaited(Run.holds, _same, writes=False)
    in_doubt = _awaited(Run.in_doubt, _same, writes=False)
    standing_writes = _awaited(Run.standing_writes, _same, writes=False)
    cancel = _awaited(Run.cancel, _same, writes=True)
    suspend = _awaited(Run.suspend, _same, writes=True)
    resume = _awaited(Run.resume, _same, writes=True)
    migrate = _awaited(Run.migrate, _same, writes=True)
    abandon = _awaited(Run.abandon, _same, writes=True)
    resolve = _awaited(Run.resolve, _same, writes=True)
    retry = _awaited(Run.retry, _retry, writes=True)


class AsyncClient:
    """A `Client` whose methods are awaited. Event loops may share it, in turn or at once.

    A cancelled call that changes something is either never sent, or carried through in the background.
    """

    def __init__(self, redis_url: str | None = None, *, ignore_transactions: bool = False) -> None:
        self._session = AsyncSession(settings_for(redis_url))
        self._blocking = _ClientOver(self._session, ignore_transactions)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    start = _awaited(Client.start, _handle, writes=True)
    run = _awaited(Client.run, _handle, writes=False)
    runs = _awaited(Client.runs, _same, writes=False)
    suspend_runs = _awaited(Client.suspend_runs, _same, writes=True)
    resume_runs = _awaited(Client.resume_runs, _same, writes=True)
    erase = _awaited(Client.erase, _same, writes=True)
    erasures = _awaited(Client.erasures, _same, writes=False)
    migrate_runs = _awaited(Client.migrate_runs, _same, writes=True)
    emit = _awaited(Client.emit, _same, writes=True)
    trigger = _awaited(Client.trigger, _delivery, writes=True)
    upload = _awaited(Client.upload, _same, writes=False)
    download = _awaited(Client.download, _same, writes=False)
    read_file = _awaited(Client.read_file, _same, writes=False)
    deploy = _awaited(Client.deploy, _same, writes=True)
    complete = _awaited(Client.complete, _same, writes=True)

    async def close(self) -> None:
        """Wait for the changes that this loop has begun, then close its connections."""
        await self._session.aclose()


class _ClientOver(Client):
    def __init__(self, session: AsyncSession, ignore_transactions: bool) -> None:
        self._session, self._ignores_transactions = session, ignore_transactions

    def _check_transaction(self, method: str) -> None:
        """Under `async_to_sync`, the transaction is that of the thread which waits for this call."""
        asgiref = sys.modules.get("asgiref.sync")
        # Otherwise no thread waits, and `sync_to_async` would start one.
        if asgiref and getattr(asgiref.AsyncToSync.executors, "current", None):
            # The thread no longer waits if this task has outlived its view.
            with suppress(RuntimeError):
                pause_for(asgiref.sync_to_async(super()._check_transaction)(method))
