"""Waiting for a run, woken by the script that ends or holds it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Final

from redis import RedisError

from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime import views
from workfile_celery.runtime.views import ENDED, RunSummary
from workfile_celery.store.store import StoreUnavailable

# The longest that a missed notification can delay a caller.
_LOOK_AGAIN_S: Final = 1.0


def wait_for(session: Session, run: str, timeout_s: float | None, *, until_held: bool) -> RunSummary:
    """The run once it has ended, or is held if `until_held`, or as it is when the time is up.

    Once the run has been seen, an outage of Redis is waited out: the run itself survives one.
    """
    awaited = (*ENDED, "held") if until_held else ENDED
    give_up_at = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    summary = views.summary(session.store, run)
    if summary.status in awaited:
        return summary
    session.need_fleet()
    while True:
        with suppress(RedisError, StoreUnavailable), _notifications(session, run) as notified:
            while (summary := views.summary(session.store, run)).status not in awaited:
                if (left_s := give_up_at - time.monotonic()) <= 0:
                    return summary
                if not notified(min(left_s, _LOOK_AGAIN_S)):
                    check_fleet(session)
            return summary
        with suppress(StoreUnavailable):
            # Channels may be closed to this user, in which case this is all the looking there is.
            summary = views.summary(session.store, run)
        if summary.status in awaited or time.monotonic() >= give_up_at:
            return summary
        check_fleet(session)
        time.sleep(0.1)


@contextmanager
def _notifications(session: Session, run: str) -> Iterator[Callable[[float], bool]]:
    """On a connection of the pool, which redis-py's own `PubSub` would close after every use."""
    pool = session.store.redis.connection_pool
    connection = pool.get_connection()
    try:
        connection.send_command("SUBSCRIBE", session.store.keys("run", run))
        connection.read_response()
        yield lambda timeout_s: connection.can_read(timeout_s) and bool(connection.read_response())
        connection.send_command("UNSUBSCRIBE")
        while connection.read_response()[0] != b"unsubscribe":
            pass
    except BaseException:
        connection.disconnect()
        raise
    finally:
        pool.release(connection)


def check_fleet(session: Session) -> None:
    if problem := session.fleet_problem():
        raise WorkfileError("embedded.failed", problem)
