"""A session whose operations run on event loops."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, TypeVar

from workfile_celery.client.async_waiting import Waiters
from workfile_celery.client.session import PATIENCE_S, Session
from workfile_celery.client.waiting import unanswered
from workfile_celery.project.settings import Settings
from workfile_celery.runtime import views
from workfile_celery.runtime.loaded import NoRunCache
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.views import ENDED, RunSummary
from workfile_celery.store.awaiting import AwaitingStore
from workfile_celery.store.blobs.folder import BLOB_PAUSE_S, BlobsUnreachable
from workfile_celery.store.pausing import PerLoop, pause_for, run_pausing
from workfile_celery.store.store import StoreUnavailable

T = TypeVar("T")

# On one loop. Each holds a connection, and the rest queue.
_CALLS_AT_ONCE: Final = 32


class AsyncSession(Session):
    """What it has from `Session` may be used only inside `read` and `write`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._lanes = PerLoop(lambda: _Lane(self), _Lane.settle)

    async def read(self, call: Callable[[], T]) -> T:
        """Return what `call` returns. A cancellation stops it at once."""
        lane = self._lanes.get()
        await lane.enter()
        try:
            return await lane.run(call)
        finally:
            lane.leave()

    async def write(self, call: Callable[[], T]) -> T:
        """Return what `call` returns. Once it has begun, it is carried through if the caller is cancelled."""
        lane = self._lanes.get()
        await lane.enter()
        writing = asyncio.create_task(lane.run(call))
        lane.writes.add(writing)
        writing.add_done_callback(lane.leave)
        return await asyncio.shield(writing)

    async def wait_for(self, run: str, timeout_s: float | None) -> RunSummary:
        """Return the run once it has ended, or as it was last seen when the time is up."""
        began, summary = time.monotonic(), None
        while True:
            try:
                with suppress(StoreUnavailable):
                    summary = await self.read(lambda: views.summary(self.store, run))
                    if summary.status in ENDED:
                        return summary
            except BlobsUnreachable:
                # The run has ended, so there is no news to wait for.
                if timeout_s is not None and time.monotonic() >= began + timeout_s:
                    raise
                await asyncio.sleep(BLOB_PAUSE_S)
                continue
            left_s = None if timeout_s is None else began + timeout_s - time.monotonic()
            if left_s is not None and left_s <= 0:
                if summary is None:
                    raise await run_pausing(lambda: unanswered(self, timeout_s))
                return summary
            with suppress(TimeoutError):
                async with asyncio.timeout(left_s):
                    await self._lanes.get().waiters.until_ended(run)

    async def aclose(self) -> None:
        await self._lanes.get().settle()
        await run_pausing(self.close)

    def _new_runtime(self, settings: Settings) -> Runtime:
        store = AwaitingStore.of(settings, patience_s=PATIENCE_S)
        return Runtime(store, settings.lease_ms, self.project.retention, cache=NoRunCache())

    def _with_stack(self, call: Callable[[], T]) -> T:
        return pause_for(asyncio.to_thread(call))


class _Lane:
    """The calls and the waits of one event loop."""

    def __init__(self, session: Session) -> None:
        self.waiters = Waiters(session)
        self.writes: set[asyncio.Task[Any]] = set()
        self._places = asyncio.Semaphore(_CALLS_AT_ONCE)
        # A new object for each call that found Redis away, and None once a call has succeeded.
        self._outage: object = None

    async def enter(self) -> None:
        """Wait for a place. If Redis goes away meanwhile, raise: a long queue would time out in turns."""
        before = self._outage
        await self._places.acquire()
        if self._outage not in (None, before):
            self._places.release()
            message = "Redis cannot be reached, as an earlier call has just found, so this one was not sent."
            raise StoreUnavailable("redis.unreachable", message)

    def leave(self, write: asyncio.Task[Any] | None = None) -> None:
        self._places.release()
        if write:
            self.writes.discard(write)

    async def run(self, call: Callable[[], T]) -> T:
        try:
            result = await run_pausing(call)
        except StoreUnavailable:
            self._outage = object()
            raise
        self._outage = None
        return result

    async def settle(self) -> None:
        if self.writes:
            await asyncio.wait(self.writes)
        await self.waiters.stop_if_idle()
