"""Rate limits, kept in the process so that refusing a flood costs Redis nothing."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Final

from workfile_celery.errors import WorkfileError

_PERIOD_S: Final = 60.0
_MOST_CALLERS: Final = 10_000


class RateLimited(WorkfileError):
    def __init__(self, per_minute: int, retry_after_s: int) -> None:
        message = f"The limit is {per_minute} requests a minute. Try again in {retry_after_s} s."
        super().__init__("request.rate_limited", message)
        self.retry_after_s = retry_after_s


class RateLimiter:
    """A token bucket for each caller, which holds one minute's worth. A rate of 0 is no limit."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._clock = clock
        self._lock = threading.Lock()
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def take(self, caller: Hashable) -> None:
        """Count one request, or raise `RateLimited`."""
        if not self._per_minute:
            return
        per_s = self._per_minute / _PERIOD_S
        with self._lock:
            now = self._clock()
            tokens, then = self._buckets.pop(caller, (self._per_minute, now))
            tokens = min(self._per_minute, tokens + (now - then) * per_s)
            self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
            if len(self._buckets) > _MOST_CALLERS:
                self._buckets.popitem(last=False)
        if tokens < 1:
            raise RateLimited(self._per_minute, math.ceil((1 - tokens) / per_s))
