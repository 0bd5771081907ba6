"""A beat's calls: doing what is due, sending lost messages again, and showing that it is alive."""

from typing import NamedTuple

from workfile_celery.project.config import Retention
from workfile_celery.store import rewinds
from workfile_celery.store.store import Store


class Ticked(NamedTuple):
    """`is_busy` says that the budget ran out with more still due. `mark` is the latest; see `rewinds`."""

    now_ms: int
    next_due_ms: int | None
    is_busy: bool
    mark: int


def tick(store: Store, budget: int, reap_until_ms: int | None, mark: int | None = None) -> Ticked:
    """Do up to `budget` pieces of due work. Until `reap_until_ms`, an expired lease means a lost worker."""
    now_ms, next_due_ms, is_busy, latest, is_rewound = store.checked(
        "carries_on", "tick", budget=budget, reap_until_ms=reap_until_ms, mark=mark
    )
    if is_rewound:
        rewinds.report()
    return Ticked(now_ms, None if next_due_ms < 0 else next_due_ms, bool(is_busy), latest)


def set_retention(store: Store, retention: Retention) -> None:
    """Make this the retention of all that is stored, also of what has ended already."""
    store.script("set_retention", retention_ms=spans_of(retention))


def stored_retention(store: Store) -> dict[str, int]:
    """Return the fleet's retention as `spans_of` gives it, or nothing if none is stored."""
    return {name: int(ms) for name, ms in store.hashes([store.keys("retention")])[0].items()}


def spans_of(retention: Retention) -> dict[str, int]:
    return retention.of_workflows | {
        "succeeded": retention.succeeded_ms,
        "ended": retention.ended_ms,
        "events": retention.events_ms,
        "idempotency": retention.idempotency_ms,
        "notifications": retention.notifications_ms,
    }


def resend_lost(store: Store, grace_ms: int, budget: int) -> None:
    """Send again the messages that left their queue `grace_ms` ago and have reached no worker."""
    store.script("resend_lost", grace_ms=grace_ms, budget=budget)


def leave_heartbeat(store: Store) -> None:
    store.script("heartbeat")


def heartbeat_age_ms(store: Store) -> int | None:
    seen_ms = store.command("GET", store.keys("heartbeat"))
    return None if seen_ms is None else max(0, store.now_ms() - int(seen_ms))
