"""The event loop of a process's async actions.

It lives as long as the process, so pooled clients survive between attempts. It has a thread of its
own: a loop would catch and log an exception that a signal handler raised inside one of its callbacks.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

_CANCEL_GRACE_S = 1.0
_SIGNAL_CHECK_S = 0.25

Outcome: TypeAlias = tuple[Any, BaseException | None]

_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()
_wrap: Callable[[Awaitable[Any]], Awaitable[Any]] | None = None


def wrap_each(wrap: Callable[[Awaitable[Any]], Awaitable[Any]]) -> None:
    """From now on, await what `wrap` makes of each async action."""
    global _wrap
    _wrap = wrap


def _forget_loop() -> None:
    global _loop, _lock
    _loop, _lock = None, threading.Lock()


# A forked child has the loop but not its thread.
os.register_at_fork(after_in_child=_forget_loop)


def _running_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="workfile-async", daemon=True).start()
            _loop = loop
        return _loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # `sys.exit` in any task stops the loop, which other actions still need.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def wait_for(awaitable: Awaitable[Any]) -> Any:
    """Its result. If the wait is interrupted, the awaitable is cancelled."""
    global _loop
    outcome: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    async def run() -> None:
        try:
            outcome.put((await (_wrap(awaitable) if _wrap else awaitable), None))
        except BaseException as error:
            outcome.put((None, error))

    loop = _running_loop()
    tasks: list[asyncio.Task[None]] = []
    try:
        # Inside the `try`: the action can be running before this call returns.
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
        result, error = _next(outcome)
    except BaseException:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        try:
            outcome.get(timeout=_CANCEL_GRACE_S)
        except queue.Empty:
            # It may be blocking the loop, and must not hold up the actions that come after it.
            if _loop is loop:
                _loop = None
        raise
    if isinstance(error, asyncio.CancelledError):
        raise RuntimeError("The action was cancelled by its own code.") from error
    if error is not None:
        raise error
    return result


def _next(outcome: queue.SimpleQueue[Outcome]) -> Outcome:
    while True:
        # A signal that the system gave to another thread does not wake this one.
        with suppress(queue.Empty):
            return outcome.get(timeout=_SIGNAL_CHECK_S)
