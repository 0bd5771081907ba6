"""An async action's queries, made in the test's thread, whose connection alone sees its transaction."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Final, ParamSpec, TypeVar
from unittest.mock import patch

from asgiref.sync import SyncToAsync, async_to_sync, sync_to_async

from workfile_celery.sdk.loop import wait_for

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_is_in_action: Final = ContextVar("is_in_action", default=False)


def with_queries_here(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function as one that waits for its own result, and does its blocking work meanwhile."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if not inspect.isawaitable(result):
            return result
        # Otherwise `async_to_sync` makes a loop for each call, which pooled clients do not survive.
        lasting = {"main_event_loop": wait_for(_running_loop()), "main_event_loop_pid": os.getpid()}
        with patch.dict(vars(SyncToAsync.threadlocal), lasting):
            return async_to_sync(_without_other_threads)(result)

    return call


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


async def _without_other_threads(action: Awaitable[Result]) -> Result:
    token = _is_in_action.set(True)
    asyncio.get_running_loop().set_default_executor(_EXECUTOR)
    try:
        return await action
    except asyncio.CancelledError as error:
        raise RuntimeError("The action was cancelled by its own code.") from error
    finally:
        _is_in_action.reset(token)


class _TestThread(ThreadPoolExecutor):
    """For `asyncio.to_thread`: a thread of its own would miss the test's rows, and commit its writes."""

    def submit(
        self, fn: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        if not _is_in_action.get():
            return super().submit(fn, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(
            sync_to_async(fn)(*args, **kwargs), asyncio.get_running_loop()
        )


_EXECUTOR: Final = _TestThread()
