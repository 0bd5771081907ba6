"""When schedules fire, under a clock that the test moves."""

import pytest

from tests.triggers.support import HOLD, NEW_YEAR_MS
from workfile_celery.client import deployments, triggers
from workfile_celery.plan import times

HOUR_MS = 3_600_000


def every(bench, interval, config="", keys=""):
    bench.deploy(f"on: {{schedule.every: {{interval: {interval}, {config}}}, {keys}}}\n{HOLD}")
    bench.settle()


def fired(bench, unit_ms=1000):
    at = (times.epoch_ms(times.parse_timestamp(tick["scheduled_at"])) for tick in bench.payloads())
    return [(at_ms - NEW_YEAR_MS) / unit_ms for at_ms in at]


@pytest.mark.parametrize(("catch_up", "caught_up"), [("latest", [4]), ("all", [2, 3, 4]), ("none", [])])
def test_catch_up_decides_once_about_what_no_beat_saw(bench, catch_up, caught_up):
    every(bench, "1s", f"catch_up: {catch_up}")
    bench.advance(1500, 500)
    bench.advance(3000)
    bench.advance(1000, 500)
    assert fired(bench) == [1, *caught_up, 5]


def test_occurrences_that_a_watching_beat_reaches_late_all_fire(bench):
    every(bench, "100ms", "catch_up: none")
    bench.advance(500)
    assert fired(bench, 100) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("late_ms", "hours"), [(10_000, [1]), (20_000, [])])
def test_one_occurrence_is_not_missed_within_a_lease(bench, late_ms, hours):
    every(bench, "1h", "catch_up: none")
    bench.advance(HOUR_MS + late_ms)
    assert fired(bench, HOUR_MS) == hours


def test_a_long_catch_up_is_complete_and_in_order(bench):
    every(bench, "1s", "catch_up: all")
    bench.advance(230_000)
    assert fired(bench) == list(range(1, 231))


def test_a_pause_skips_occurrences_whatever_catch_up_says(bench):
    every(bench, "1s", "catch_up: all")
    bench.set_state("paused")
    bench.advance(2500, 500)
    bench.set_state("active")
    bench.advance(500)
    assert fired(bench) == [3]


@pytest.mark.parametrize(("interval", "seconds"), [("1s", [1, 2, 3]), ("500ms", [3])])
def test_a_redeploy_keeps_the_cursor_only_of_an_unchanged_schedule(bench, interval, seconds):
    every(bench, "1s", "catch_up: all")
    bench.skip(2500)
    every(bench, interval, "catch_up: all", "as: renamed")
    bench.advance(500)
    assert fired(bench) == seconds


def test_a_full_backlog_holds_a_schedule_up_and_says_so(bench):
    bench.configure("[limits]\nbacklog = 1")
    every(bench, "1s", keys="queue_by: 1")
    bench.advance(5500, 500)
    [entry] = deployments.describe(bench.session, "flow").triggers
    assert "limits.backlog" in entry.problem
    bench.finish(bench.summaries()[0].id)
    bench.advance(500)
    assert fired(bench) == [1, 2, 5]


def test_a_backfill_runs_only_the_past_and_nothing_twice(bench):
    every(bench, "1h")
    bench.advance(HOUR_MS)

    def backfill(again):
        span = NEW_YEAR_MS - HOUR_MS, NEW_YEAR_MS + 9 * HOUR_MS
        entry, ticks = triggers.backfill(bench.session, "flow", None, *span, again=again)
        return [receipt.disposition for receipt in triggers.deliver(bench.session, "flow", entry, ticks)]

    assert backfill(again=False) == ["started", "started", "duplicate"]
    assert fired(bench, HOUR_MS) == [1, -1, 0]
    assert backfill(again=False) == ["duplicate"] * 3
    assert backfill(again=True) == ["started"] * 3
