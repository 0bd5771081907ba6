"""The virtual clock, and what is due on it."""

import heapq
import itertools
from collections.abc import Callable, Hashable
from datetime import datetime, timedelta
from typing import Final, TypeAlias

from workfile_celery.plan import times

Job: TypeAlias = Callable[[], object]

_END_OF_TIME_MS: Final = times.epoch_ms(times.parse_timestamp("9999-12-31T23:59:59Z"))


class Agenda:
    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms
        # A job that has been called off stays in the heap, but is no longer among `_expected`.
        self._heap: list[tuple[int, bool, int, Hashable, Job]] = []
        self._expected: dict[Hashable, int] = {}
        self._serials = itertools.count()

    def now(self) -> datetime:
        return times.EPOCH + timedelta(milliseconds=self.now_ms)

    def add(self, due_ms: int, job: Job, key: Hashable = None, *, is_timeout: bool = False) -> None:
        """Put the job in place of any with the same key. Timeouts come last in their millisecond."""
        serial = next(self._serials)
        key = serial if key is None else key
        self._expected[key] = serial
        heapq.heappush(self._heap, (min(due_ms, _END_OF_TIME_MS), is_timeout, serial, key, job))

    def call_off(self, key: Hashable) -> None:
        self._expected.pop(key, None)

    def next_job(self, until_ms: int | None, *, times_out: bool) -> Job | None:
        """Move the clock to the next job and return it; or, if none is due by `until_ms`, move it there.

        Unless it `times_out`, the timeouts at `until_ms` are left to come.
        """
        while self._heap:
            due_ms, is_timeout, serial, key, job = self._heap[0]
            if until_ms is not None and (due_ms, is_timeout) > (until_ms, times_out):
                break
            heapq.heappop(self._heap)
            if self._expected.get(key) == serial:
                del self._expected[key]
                self.now_ms = max(self.now_ms, due_ms)
                return job
        self.now_ms = max(self.now_ms, min(until_ms or self.now_ms, _END_OF_TIME_MS))
        return None
