"""What the metrics, the traces and `doctor` read: gauges, totals, and the runs that have just ended."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from redis.exceptions import RedisError

from workfile_celery.store.gates import workflow_id_of
from workfile_celery.store.store import Store


class Gauges(NamedTuple):
    """Each list is in the order of the statuses, queues or workflows that were asked about."""

    runs: list[int]
    queue_depths: list[int]
    queue_ages_ms: list[int]
    kept_events: list[int]
    dead_letters: list[int]
    letters_lost: list[int]
    leases: int
    longest_hold_ms: int
    timer_lag_ms: int
    beat_age_ms: int | None


class Series(NamedTuple):
    """One total of a histogram of attempts. `part` is a bucket's bound, or the unit of their sum.

    `step` is a folded path. It is empty in what an earlier release counted.
    """

    workflow: str
    step: str
    action: str
    outcome: str
    part: str


def gauges(store: Store, statuses: Sequence[str], queues: Sequence[str], workflows: Sequence[str]) -> Gauges:
    runs, depths, ages_ms, rows, leases, held_ms, lag_ms, beat_ms = store.script(
        "measure", statuses=statuses, queues=queues, workflows=[workflow_id_of(name) for name in workflows]
    )
    kept, dead, lost = ([row[at] for row in rows] for at in range(3))
    return Gauges(
        runs, depths, ages_ms, kept, dead, lost, leases, held_ms, lag_ms, None if beat_ms < 0 else beat_ms
    )


def queue_names(store: Store) -> list[str]:
    """Return the queues to which a message has ever been sent."""
    return store.members(store.keys("queues"))


def queue_depth(store: Store, queue: str) -> int:
    return gauges(store, (), [queue], ()).queue_depths[0]


def ended_totals(store: Store) -> dict[tuple[str, str], int]:
    """Return how many runs have ended, by workflow and status."""
    totals = _totals(store, "ended_totals", 2)
    return {(workflow, status): total for (status, workflow), total in totals}


def duration_totals(store: Store) -> dict[Series, int]:
    found = {}
    for (part, outcome, doing, workflow), total in _totals(store, "duration_totals", 4):
        action, _, step = doing.partition(" ")
        found[Series(workflow, step, action, outcome, part)] = total
    return found


def add_durations(store: Store, amounts: Mapping[Series, int]) -> bool:
    """Add to the totals. Returns False at once if Redis is away, so as not to keep a worker from stopping."""
    # The workflow comes last, because only its name may hold the separator.
    fields = {
        f"{part}|{outcome}|{action} {step.replace('|', '_')}|{workflow}": str(amount)
        for (workflow, step, action, outcome, part), amount in amounts.items()
    }
    try:
        store.sender.on_one_connection(
            lambda link: store.scripts.call(link, "add_durations", {"amounts": fields})
        )
    except RedisError:
        return False
    return True


def _totals(store: Store, key: str, parts: int) -> list[tuple[list[str], int]]:
    # In pieces, since the hash grows with the number of workflows.
    found = store.send(lambda: dict(store.redis.hscan_iter(store.keys(key), count=1000)))
    return [(field.decode().split("|", parts - 1), int(total)) for field, total in found.items()]


def take_ended(store: Store, count: int) -> list[str]:
    """Take the oldest of the ended runs whose spans are still to be exported."""
    return [run.decode() for run in store.script("take_ended", count=count)]
