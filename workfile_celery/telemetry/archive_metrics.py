"""The metrics of the archive. They are read from Redis, and so are there while the archive is down."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from workfile_celery.store import moving
from workfile_celery.store.store import Store


def archive_metrics(store: Store) -> Iterator[Metric]:
    """Yield nothing if the fleet has no archive."""
    if movers := moving.movers(store):
        yield GaugeMetricFamily(
            "workfile_archive_waiting", "Ended runs that are not yet archived.", movers.waiting
        )
        yield CounterMetricFamily(
            "workfile_archive_moved", "Runs that left Redis for the archive.", movers.moved
        )
        age_s = float("inf") if movers.done_age_ms is None else movers.done_age_ms / 1000
        yield GaugeMetricFamily(
            "workfile_mover_age_seconds", "The time since a mover last did its work.", age_s
        )
