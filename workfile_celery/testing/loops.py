"""Calls from async code, moved to a thread in which an outbox or a real action may use the database."""

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import ParamSpec, TypeVar

from workfile_celery.project.team_app import uses_django
from workfile_celery.store import pausing

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def off_the_loop(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """An `AsyncClient` awaits the function. Any other caller is blocked, as it expects to be."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        __tracebackhide__ = True
        work = functools.partial(function, *args, **kwargs)
        if pausing.is_async():
            return pausing.pause_for(_in_a_thread(work))
        if uses_django() and _is_on_a_loop():
            return _thread_for_queries().submit(contextvars.copy_context().run, work).result()
        return work()

    return call


async def _in_a_thread(work: Callable[[], Result]) -> Result:
    if not uses_django():
        return await asyncio.to_thread(work)
    from asgiref.sync import sync_to_async

    return await sync_to_async(work)()


def _thread_for_queries() -> Executor:
    """Return the one that `sync_to_async` would use. In Django's async tests, it has the transaction."""
    from asgiref.sync import AsyncToSync, SyncToAsync

    return getattr(AsyncToSync.executors, "current", None) or SyncToAsync.single_thread_executor


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
