"""Which attempts run unusually long, and which workers they block, for `doctor` and the metrics."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Final, NamedTuple

from workfile_celery.store import lasting, measures
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.store import Store
from workfile_celery.telemetry.durations import BOUNDS_S, MICROSECONDS

_USUAL_SHARE: Final = 0.99
_TIMES_USUAL: Final = 2


class LongAttempt(NamedTuple):
    """`usual_ms` is the time within which nearly all like it have succeeded, if any has."""

    ref: AttemptRef
    process: str
    age_ms: int
    usual_ms: int | None


class Stuck(NamedTuple):
    """A slot whose process names no attempt. It is in a poll, or in a call that holds Python's lock."""

    process: str
    age_ms: int


class LongWork(NamedTuple):
    """`blocked` has the workers whose every slot is taken by one of the others. The longest come first."""

    attempts: list[LongAttempt]
    stuck: list[Stuck]
    blocked: list[lasting.Slots]


def find(store: Store) -> LongWork:
    reports = list(lasting.reports(store))
    reported = [
        (report, ref, age_ms)
        for report in reports
        if isinstance(report, lasting.Attempts)
        for ref, age_ms in report.attempts
    ]
    usual = _usual_ms(store) if reported else {}
    attempts = []
    signs = lasting.signs_of(store, [ref for _, ref, _ in reported])
    for (report, ref, age_ms), sign in zip(reported, signs, strict=True):
        usual_ms = usual.get((ref.workflow, ref.action))
        silent_ms = age_ms if sign.silent_ms is None else min(age_ms, sign.silent_ms)
        is_long = silent_ms >= max(report.long_ms, _TIMES_USUAL * (usual_ms or 0))
        if is_long and not (sign.has_ended or sign.is_within_timeout):
            attempts.append(LongAttempt(ref, report.process, age_ms, usual_ms))
    named, long = {report.process for report, _, _ in reported}, Counter(each.process for each in attempts)
    stuck, blocked = [], []
    for slots in (report for report in reports if isinstance(report, lasting.Slots)):
        silent = [Stuck(process, age_ms) for process, age_ms in slots.taken if process not in named]
        stuck += silent
        if len(silent) + sum(long[process] for process in dict(slots.taken)) >= slots.count:
            blocked.append(slots)
    return LongWork(
        sorted(attempts, key=lambda each: -each.age_ms), sorted(stuck, key=lambda each: -each.age_ms), blocked
    )


def _usual_ms(store: Store) -> dict[tuple[str, str], int]:
    """Return the usual time of each action of each workflow, from the histogram of attempts."""
    histograms: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for series, total in measures.duration_totals(store).items():
        if series.outcome == "succeeded":
            histograms[series.workflow, series.action][series.part] = total
    return {key: int(usual_s(parts) * 1000) for key, parts in histograms.items()}


def usual_s(histogram: Mapping[str, int]) -> float:
    """Return the bound of the bucket in which the usual share of attempts is reached."""
    counts = [histogram.get(str(bound), 0) for bound in BOUNDS_S]
    wanted = _USUAL_SHARE * sum(counts)
    bound = next(
        b for b, count in zip(BOUNDS_S, itertools.accumulate(counts), strict=True) if count >= wanted
    )
    # The last bucket has no bound, and the mean of its attempts is at most this.
    return histogram.get(MICROSECONDS, 0) / 1e6 / counts[-1] if bound == math.inf else bound
