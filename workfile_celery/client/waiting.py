"""Waiting for a run, woken by the script that ends or holds it."""

import math
import time
from contextlib import suppress
from typing import Final

from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime import views
from workfile_celery.runtime.views import ENDED, RunSummary
from workfile_celery.store.blobs.folder import BLOB_PAUSE_S, BlobsUnreachable
from workfile_celery.store.store import StoreUnavailable
from workfile_celery.store.subscriptions import subscribed

# The longest that a missed notification can delay a caller.
LOOK_AGAIN_S: Final = 1.0


def wait_for(session: Session, run: str, timeout_s: float | None, *, until_held: bool) -> RunSummary | None:
    """The run once it has ended, or is held if `until_held`, or as it was last seen when the time is up.

    An outage of Redis is waited out, since the run itself survives one. None: Redis never answered.
    """
    awaited = (*ENDED, "held") if until_held else ENDED
    give_up_at = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    summary = None
    while True:
        with suppress(StoreUnavailable), subscribed(session.store, run) as (status, notified):
            while True:
                told = None
                if status is not None and status not in awaited:
                    session.need_fleet()
                    check_fleet(session)
                    told = notified(max(min(give_up_at - time.monotonic(), LOOK_AGAIN_S), 0))
                summary = _summary(session, run, told, give_up_at)
                if (status := summary.status) in awaited or time.monotonic() >= give_up_at:
                    return summary
        if time.monotonic() >= give_up_at:
            return summary
        check_fleet(session)
        time.sleep(0.1)


def _summary(session: Session, run: str, told: bytes | None, give_up_at: float) -> RunSummary:
    while True:
        try:
            return views.summary(session.store, run, told)
        except BlobsUnreachable:
            if time.monotonic() >= give_up_at:
                raise
        time.sleep(BLOB_PAUSE_S)


def unanswered(session: Session, timeout_s: float | None) -> TimeoutError:
    also = ", or the archive," if session.store.archive else ""
    return TimeoutError(f"Redis at {session.store.address}{also} did not answer within {timeout_s} s.")


def check_fleet(session: Session) -> None:
    if problem := session.fleet_problem():
        raise WorkfileError("embedded.failed", problem)
