"""An async action's queries, made in the test's thread, whose connection alone sees its transaction."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import async_to_sync, sync_to_async

from workfile_celery.sdk.loop import wait_for
from workfile_celery.testing.loops import is_on_a_loop

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def with_queries_here(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function as one that waits for its own result, and does its blocking work meanwhile."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if not inspect.isawaitable(result) or is_on_a_loop():
            return result
        # The action runs on the process's lasting loop, as in a worker, so that pooled clients survive.
        # It inherits the context variables by which `sync_to_async` finds the thread in `async_to_sync`.
        return async_to_sync(asyncio.to_thread)(wait_for, _without_other_threads(result))

    return call


async def _without_other_threads(action: Awaitable[Result]) -> Result:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(_TestThread())
    try:
        return await action
    finally:
        loop.set_default_executor(ThreadPoolExecutor())


class _TestThread(ThreadPoolExecutor):
    """For `asyncio.to_thread`: a thread of its own would miss the test's rows, and commit its writes."""

    def submit(
        self, fn: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(
            sync_to_async(fn)(*args, **kwargs), asyncio.get_running_loop()
        )
