"""The whole deployment's Prometheus metrics. They are read from Redis, so any server gives the same."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from workfile_celery.runtime.views import ENDED, UNFINISHED
from workfile_celery.store import deployments, measures
from workfile_celery.store.messages import CONTROL_QUEUE, DEFAULT_QUEUE
from workfile_celery.store.store import Store
from workfile_celery.telemetry import long_attempts
from workfile_celery.telemetry.archive_metrics import archive_metrics
from workfile_celery.telemetry.durations import BOUNDS_S, MICROSECONDS

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_STATUSES: Final = (*UNFINISHED, *ENDED)


def exposition(store: Store) -> bytes:
    return generate_latest(_Deployment(store))


class _Deployment(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        yield from self._long_work()
        yield from archive_metrics(self._store)
        yield self._ended_runs()
        yield self._durations()

    def _gauges(self) -> Iterator[Metric]:
        store = self._store
        queues = sorted({*measures.queue_names(store), CONTROL_QUEUE, DEFAULT_QUEUE})
        names = deployments.names(store)
        now = measures.gauges(store, _STATUSES, queues, names)
        yield _by("status", "workfile_runs", "Runs that are kept, by status.", _STATUSES, now.runs)
        yield _by(
            "queue", "workfile_queue_depth", "Messages that wait for a worker.", queues, now.queue_depths
        )
        ages_s = [age_ms / 1000 for age_ms in now.queue_ages_ms]
        yield _by("queue", "workfile_queue_age_seconds", "The oldest waiting message's age.", queues, ages_s)
        yield _by("workflow", "workfile_events_waiting", "Events not yet admitted.", names, now.kept_events)
        meaning = "Events kept that could not be used."
        yield _by("workflow", "workfile_dead_letters", meaning, names, now.dead_letters)
        meaning = "Dead letters that found no room, or passed their retention."
        yield _by(
            "workflow", "workfile_dead_letters_lost", meaning, names, now.letters_lost, CounterMetricFamily
        )
        yield GaugeMetricFamily(
            "workfile_attempts_running", "Attempts that a worker has claimed.", now.leases
        )
        meaning = "The longest that any run has now been held."
        yield GaugeMetricFamily("workfile_oldest_held_seconds", meaning, now.longest_hold_ms / 1000)
        meaning = "How late the most overdue timer or schedule is."
        yield GaugeMetricFamily("workfile_timer_lag_seconds", meaning, now.timer_lag_ms / 1000)
        beat_s = float("inf") if now.beat_age_ms is None else now.beat_age_ms / 1000
        yield GaugeMetricFamily("workfile_beat_age_seconds", "The time since a beat last ran.", beat_s)

    def _long_work(self) -> Iterator[Metric]:
        found = long_attempts.find(self._store)
        counts = Counter(attempt.ref.workflow for attempt in found.attempts)
        names = sorted({*counts, *deployments.names(self._store)})
        meaning = "Attempts that run unusually long."
        yield _by("workflow", "workfile_attempts_long", meaning, names, (counts[name] for name in names))
        meaning = "Slots that are taken by such an attempt, or by a process that has long been silent."
        yield GaugeMetricFamily("workfile_slots_blocked", meaning, len(found.attempts) + len(found.stuck))
        meaning = "Workers whose every slot is blocked."
        yield GaugeMetricFamily("workfile_workers_blocked", meaning, len(found.blocked))

    def _ended_runs(self) -> Metric:
        family = CounterMetricFamily("workfile_runs_ended", "Runs that ended.", labels=["workflow", "status"])
        totals = measures.ended_totals(self._store)
        workflows = {workflow for workflow, _ in totals} | set(deployments.names(self._store))
        # Zeros too, or `increase()` would miss a workflow's first failure.
        for workflow, status in itertools.product(sorted(workflows), ENDED):
            family.add_metric([workflow, status], totals.get((workflow, status), 0))
        return family

    def _durations(self) -> Metric:
        series: defaultdict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
        for (workflow, step, action, outcome, part), total in measures.duration_totals(self._store).items():
            series[workflow, step, action, outcome][part] = total
        family = HistogramMetricFamily(
            "workfile_step_duration_seconds",
            "How long each attempt of an action step took.",
            labels=["workflow", "step", "action", "outcome"],
        )
        for labels, parts in sorted(series.items()):
            counts = itertools.accumulate(parts.get(str(bound), 0) for bound in BOUNDS_S)
            buckets = [(floatToGoString(bound), n) for bound, n in zip(BOUNDS_S, counts, strict=True)]  # type: ignore[no-untyped-call]
            family.add_metric(labels, buckets, parts.get(MICROSECONDS, 0) / 1e6)
        return family


def _by(
    label: str,
    name: str,
    meaning: str,
    labels: Iterable[str],
    values: Iterable[float],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(name, meaning, labels=[label])
    for text, value in zip(labels, values, strict=True):
        family.add_metric([text], value)
    return family
