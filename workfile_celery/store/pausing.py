"""Running ordinary functions on an event loop, so that no operation is written a second time for asyncio.

`run_pausing` calls a function in a greenlet. Where that would block, it hands an awaitable to `pause_for`,
and the loop runs other tasks meanwhile. Such a function must hold no thread's lock across a pause: the
other tasks are on the same thread.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

T = TypeVar("T")


class _Pausable(greenlet):  # type: ignore[misc]
    pass


async def run_pausing(call: Callable[[], T]) -> T:
    """Return what `call` returns. A cancellation is raised inside it, from the pause that it is in."""
    running = _Pausable(call)
    running.gr_context = contextvars.copy_context()
    given: Any = running.switch()
    while not running.dead:
        try:
            result = await given
        except BaseException as error:
            given = running.throw(type(error), error, error.__traceback__)
        else:
            given = running.switch(result)
    return given  # type: ignore[no-any-return]


def is_async() -> bool:
    """Return whether the caller is under `run_pausing`."""
    return isinstance(getcurrent(), _Pausable)


def pause_for(awaitable: Awaitable[T]) -> T:
    """Await, from a function that is under `run_pausing`."""
    running = getcurrent()
    assert isinstance(running, _Pausable) and running.parent is not None
    return running.parent.switch(awaitable)  # type: ignore[no-any-return]


class PerLoop(Generic[T]):
    """One value for each event loop, made when the loop first asks, and given to `end` as it shuts down."""

    def __init__(self, make: Callable[[], T], end: Callable[[T], Awaitable[None]]) -> None:
        self._make, self._end = make, end
        self._held: dict[tuple[int, asyncio.AbstractEventLoop], tuple[T, AsyncGenerator[None, None]]] = {}

    def get(self) -> T:
        place = os.getpid(), asyncio.get_running_loop()
        if place not in self._held:
            # These were closed by hand, without being shut down.
            for closed in [each for each in list(self._held) if each[1].is_closed()]:
                self._held.pop(closed, None)
            value = self._make()
            keeper = self._keep(place, value)
            with suppress(StopIteration):
                keeper.asend(None).send(None)
            self._held[place] = value, keeper
        return self._held[place][0]

    async def _keep(
        self, place: tuple[int, asyncio.AbstractEventLoop], value: T
    ) -> AsyncGenerator[None, None]:
        # A loop has no hook for its end, but it does close the generators that were started on it.
        try:
            yield
        finally:
            self._held.pop(place, None)
            await self._end(value)


async def is_set_within(event: asyncio.Event, timeout_s: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()
