"""How long attempts take: counted in a worker's memory, and added to the fleet's totals once a second."""

import bisect
import math
import threading
import time
from collections import Counter
from typing import Final

from workfile_celery.store.measures import Series, add_durations
from workfile_celery.store.step_times import folded
from workfile_celery.store.store import Store

# The totals are stored by these bounds, so changing one splits a series.
BOUNDS_S: Final = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, math.inf)
_BUCKETS: Final = tuple(map(str, BOUNDS_S))
MICROSECONDS: Final = "us"
_FLUSH_EVERY_S: Final = 1.0


class Durations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._flushing = threading.Lock()
        # By the members of a `Series`, which would take longer to make than to count.
        self._unsent: Counter[tuple[str, ...]] = Counter()
        threading.Thread(target=self._keep_flushing, name="workfile-durations", daemon=True).start()

    def observe(self, workflow: str, path: str, action: str, outcome: str, seconds: float) -> None:
        bucket = _BUCKETS[bisect.bisect_left(BOUNDS_S, seconds)]
        step = folded(path) if "[" in path else path
        with self._lock:
            self._unsent[workflow, step, action, outcome, bucket] += 1
            self._unsent[workflow, step, action, outcome, MICROSECONDS] += max(0, int(seconds * 1e6))

    def flush(self) -> None:
        with self._flushing:
            with self._lock:
                taken, self._unsent = self._unsent, Counter()
            if taken and not add_durations(self._store, {Series(*key): n for key, n in taken.items()}):
                with self._lock:
                    self._unsent.update(taken)

    def _keep_flushing(self) -> None:
        while True:
            time.sleep(_FLUSH_EVERY_S)
            self.flush()
