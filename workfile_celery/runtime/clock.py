"""Redis's clock, read without a call."""

import time
from collections.abc import Callable
from typing import Final

from workfile_celery.store.store import Store

_FRESH_S: Final = 30.0


class Clock:
    """Counts on from the last time that Redis gave. That time was read earlier, so this is never ahead."""

    def __init__(self, store: Store, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self.monotonic = monotonic
        self._reading: tuple[int, float] | None = None

    def observe(self, now_ms: int) -> None:
        self._reading = now_ms, self.monotonic()

    def now_ms(self) -> int:
        if self._reading is None or self.monotonic() - self._reading[1] > _FRESH_S:
            self.observe(self._store.now_ms())
        assert self._reading is not None
        read_ms, read_at = self._reading
        return read_ms + int((self.monotonic() - read_at) * 1000)
