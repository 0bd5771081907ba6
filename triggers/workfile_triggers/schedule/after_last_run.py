"""When a schedule fires that counts from the end of its workflow's last run."""

from typing import Final

from workfile_celery.store import runs
from workfile_celery.store.store import Store

_RUNS_LOOKED_AT: Final = 20
# A run that ends must be seen before its retention removes it.
_LONGEST_UNWATCHED_MS: Final = 60_000


def after_rest(
    store: Store, workflow: str, interval_ms: int, *, since_ms: int, now_ms: int
) -> tuple[list[int], int, int]:
    """The occurrence if it is due, the time from which the rest now counts, and when to look again."""
    for run in runs.latest_of(store, workflow, _RUNS_LOOKED_AT):
        since_ms = max(since_ms, run.ended_ms or now_ms)
    # After Redis's own, for a run may move meanwhile.
    since_ms = max(since_ms, runs.last_archived_end_ms(store, workflow))
    fired = [now_ms] if now_ms >= since_ms + interval_ms else []
    since_ms = now_ms if fired else since_ms
    return fired, since_ms, min(since_ms + interval_ms, now_ms + _LONGEST_UNWATCHED_MS)
