"""The event loop on which fsspec runs the file systems that are written for asyncio, such as S3."""

import asyncio
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def options_for_loop() -> dict[str, asyncio.AbstractEventLoop]:
    """Return what gives a file system a loop of ours, where fsspec's own would not do.

    Under gevent its thread would be a greenlet, and the whole worker would seem to be inside that loop.
    """
    monkey = sys.modules.get("gevent.monkey")
    return {"loop": _on_real_thread(os.getpid())} if monkey and monkey.is_module_patched("threading") else {}


class _InGreenlets(ThreadPoolExecutor):
    """For looking up hosts. At its exit, Python would wait for ever for a patched pool of another thread."""

    def submit(self, call: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        from gevent import spawn  # type: ignore[import-untyped]

        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*arguments, **keywords))
                except Exception as error:
                    future.set_exception(error)

        spawn(run)
        return future


@functools.cache
def _on_real_thread(_process: int) -> asyncio.AbstractEventLoop:
    from gevent import monkey

    made, is_made = list[asyncio.AbstractEventLoop](), monkey.get_original("_thread", "allocate_lock")()

    def run() -> None:
        # Made here, since gevent's selector belongs to the thread that makes it.
        made.append(asyncio.new_event_loop())
        made[0].set_default_executor(_InGreenlets())
        is_made.release()
        made[0].run_forever()

    is_made.acquire()
    monkey.get_original("_thread", "start_new_thread")(run, ())
    is_made.acquire()
    return made[0]
