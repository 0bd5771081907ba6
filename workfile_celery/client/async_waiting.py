"""Waiting on an event loop for many runs at once, with one subscription and one poll for them all."""

import asyncio
import contextvars
import itertools
import time
from typing import Final

from workfile_celery.client.session import Session
from workfile_celery.client.waiting import LOOK_AGAIN_S, check_fleet
from workfile_celery.runtime.views import UNFINISHED
from workfile_celery.store import runs
from workfile_celery.store.pausing import is_set_within, run_pausing
from workfile_celery.store.store import StoreUnavailable
from workfile_celery.store.subscriptions import Subscriptions

# In case word of an end was missed, so many runs are looked at in each period, in turn.
_POLLED_AT_ONCE: Final = 500
_READ_AT_ONCE: Final = 100


class Waiters:
    """The tasks of one event loop that wait for runs. It works only while there are some."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # The run that has gone longest without a poll is first.
        self._waiting: dict[str, set[asyncio.Future[None]]] = {}
        self._due: set[str] = set()
        self._stirred = asyncio.Event()
        self._subscriptions = Subscriptions(self._look_soon)
        self._watching: asyncio.Task[None] | None = None

    async def until_ended(self, run: str) -> None:
        """Return once the run has been seen to have ended, or to be gone. An outage is waited out."""
        ended = asyncio.get_running_loop().create_future()
        if run not in self._waiting:
            self._subscriptions.add(run)
        self._waiting.setdefault(run, set()).add(ended)
        self._look_soon(run)
        if self._watching is None or self._watching.done():
            # It outlives this caller, and so must not keep the variables of the caller's request.
            self._watching = asyncio.create_task(self._watch(), context=contextvars.Context())
        try:
            await ended
        finally:
            self._waiting[run].remove(ended)
            if not self._waiting[run]:
                del self._waiting[run]
                self._subscriptions.remove(run)

    async def stop_if_idle(self) -> None:
        if (watching := self._watching) and not self._waiting:
            self._watching = None
            watching.cancel()
            await asyncio.wait([watching])

    def _look_soon(self, run: str) -> None:
        self._due.add(run)
        self._stirred.set()

    async def _watch(self) -> None:
        while self._waiting:
            try:
                await self._listen_and_look()
            except Exception as error:
                for run in self._waiting:
                    self._wake(run, error)
                await asyncio.sleep(0)

    async def _listen_and_look(self) -> None:
        """Go on until a whole period ends with nobody waiting, so that waits in a row share a connection."""
        store = await run_pausing(lambda: self._session.store)
        listening = asyncio.create_task(self._subscriptions.listen(store))
        try:
            while self._waiting:
                await run_pausing(self._tend_fleet)
                poll_at = time.monotonic() + LOOK_AGAIN_S
                while (left_s := poll_at - time.monotonic()) > 0:
                    if await is_set_within(self._stirred, left_s):
                        self._stirred.clear()
                        await run_pausing(self._look)
                for run in list(itertools.islice(self._waiting, _POLLED_AT_ONCE)):
                    self._waiting[run] = self._waiting.pop(run)
                    self._look_soon(run)
        finally:
            listening.cancel()
            await asyncio.wait([listening])

    def _tend_fleet(self) -> None:
        self._session.need_fleet()
        check_fleet(self._session)

    def _look(self) -> None:
        due, self._due = [run for run in self._due if run in self._waiting], set()
        for first in range(0, len(due), _READ_AT_ONCE):
            chunk = due[first : first + _READ_AT_ONCE]
            try:
                found = runs.read(self._session.store, chunk)
            except StoreUnavailable:
                self._due.update(due[first:])
                return
            for run in set(chunk) - {run.id for run in found if run.status in UNFINISHED}:
                self._wake(run)

    def _wake(self, run: str, error: Exception | None = None) -> None:
        for ended in self._waiting.get(run, ()):
            if ended.done():
                continue
            if error:
                ended.set_exception(error)
            else:
                ended.set_result(None)
