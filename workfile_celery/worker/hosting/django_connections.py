"""Django's connections: Celery's own fixup for the pool, and the same care on an async action's threads."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from celery.fixups.django import DjangoWorkerFixup
from django.core.cache import close_caches
from django.db import connections

from workfile_celery.sdk import loop

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_loops_cared_for: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


class _Fixup(DjangoWorkerFixup):  # type: ignore[misc]
    def _close_database(self, *arguments: Any, **options: Any) -> None:
        super()._close_database(*arguments, **options)
        # Celery 5.4 keeps a connection under CONN_MAX_AGE, and the first query after a restart then fails.
        connections.close_all()


def look_after(app: Any, worker: Any) -> object:
    """Close connections before the pool starts, after a fork, and around each task.

    Keep what it returns, since Celery's signals hold it weakly.
    """
    fixup = _Fixup(app)
    fixup.worker = worker
    fixup.install()
    for connection in connections.all(initialized_only=True):
        # A connection pool's threads do not survive a fork, and older fixups leave it open.
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
    loop.wrap_each(_with_own_connections)
    return fixup


async def _with_own_connections(action: Awaitable[Result]) -> Result:
    """Give the action's queries a thread of their own, as Django gives a request under ASGI."""
    running = asyncio.get_running_loop()
    if running not in _loops_cared_for:
        _loops_cared_for.add(running)
        running.set_default_executor(_ClosingExecutor())
    async with ThreadSensitiveContext():
        try:
            return await action
        finally:
            await sync_to_async(_close)()


class _ClosingExecutor(ThreadPoolExecutor):
    """The threads of `asyncio.to_thread` outlive attempts, and would keep a dead connection for good."""

    def submit(
        self, fn: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        def call() -> Result:
            try:
                return fn(*args, **kwargs)
            finally:
                _close()

        return super().submit(call)


def _close() -> None:
    connections.close_all()
    close_caches()
