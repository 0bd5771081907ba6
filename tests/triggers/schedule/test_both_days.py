"""Cron fires on a day that matches either day field, and Celery's crontab on one that matches both."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.folder import empty  # noqa: F401
from workfile_triggers.schedule.occurrences import schedule_for, times_after

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def schedule(cron):
    return schedule_for("schedule.cron", {"cron": cron})


def days(cron, count):
    found = itertools.islice(times_after(schedule(cron), int(NEW_YEAR.timestamp() * 1000) - 1), count)
    return [datetime.fromtimestamp(at_ms / 1000, UTC).date().isoformat() for at_ms in found]


def warnings(folder, cron):
    folder.write("flow.yaml", {"on": {"schedule.cron": {"cron": cron}}, "steps": []})
    done = folder.cli("validate", "--json", "flow.yaml")
    assert done.code == 0, done.out
    return done.json[0]["diagnostics"]


@pytest.mark.parametrize(
    ("cron", "both", "either"),
    [
        ("0 22 1-7 * sat", "0 22 * * sat#1", "0 22 1-7 * |sat"),
        ("0  9  15-21  1, 7  MON", "0 9 * 1,7 MON#3", "0 9 15-21 1,7 |MON"),
        ("0 0 13 * 5 30", "0 0 13 * &5 30", "0 0 13 * |5 30"),
        ("0 0 1-7 * mon-fri", "0 0 1-7 * &mon-fri", "0 0 1-7 * |mon-fri"),
    ],
)
def test_both_day_fields_draw_a_warning_with_spellings_that_draw_none(empty, cron, both, either):  # noqa: F811
    [warning] = warnings(empty, cron)
    assert (warning["code"], warning["pointer"]) == ("warning.cron_days", "/on/schedule.cron/cron")
    assert warning["help"] == f"Write `{both}` for both, or `{either}` for either."
    assert warnings(empty, both) == warnings(empty, either) == []
    assert days(either, 30) == days(cron, 30) != days(both, 30) == days(either.replace("|", "&"), 30)


@pytest.mark.parametrize("cron", ["0 0 1 * *", "0 0 ? * mon", "0 0 */1 * mon", "@weekly"])
def test_one_day_field_draws_none(empty, cron):  # noqa: F811
    assert warnings(empty, cron) == []


def test_a_serverless_workflow_is_warned_too(empty):  # noqa: F811
    document = {"dsl": "1.0.0", "namespace": "a", "name": "b", "version": "1.0.0"}
    task = {"only": {"set": {"a": 1}}}
    empty.write("flow.yaml", {"document": document, "schedule": {"cron": "0 22 1-7 * sat"}, "do": [task]})
    [report] = empty.cli("validate", "--json", "flow.yaml").json
    assert [found["code"] for found in report["diagnostics"]] == ["warning.cron_days"]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 22 1-7 * &sat", ["2026-01-03", "2026-02-07", "2026-03-07"]),
        ("0 0 13 * &fri", ["2026-02-13", "2026-03-13", "2026-11-13"]),
        ("0 0 L * &sun", ["2026-05-31", "2027-01-31", "2027-02-28"]),
        ("0 0 */2 * &mon", ["2026-01-05", "2026-01-19", "2026-02-09"]),
        ("0 0 29 2 &7", ["2032-02-29", "2060-02-29", "2088-02-29"]),
        ("0 0 * * &mon", ["2026-01-05", "2026-01-12", "2026-01-19"]),
    ],
)
def test_an_ampersand_needs_both(cron, expected):
    assert days(cron, 3) == expected


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 15W * &sat", "the other day field must be"),
        ("0 0 1-7 * & sat", "no space between"),
        ("0 0 * * |sat", "would match every day"),
        ("0 0 */2 * mon", "write &mon for both"),
        ("0 0 30 2 &mon", "never fires"),
        ("0 0 1 * &&mon", "is not a value"),
    ],
)
def test_what_it_cannot_mean_is_refused(cron, cause):
    with pytest.raises(ValueError, match=cause):
        schedule(cron)


@given(st.sets(st.integers(1, 31), min_size=1), st.sets(st.integers(0, 6), min_size=1), st.integers(0, 3000))
def test_looking_back_agrees_with_the_calendar(of_month, of_week, offset):
    cron = f"0 12 {','.join(map(str, of_month))} * &{','.join(map(str, of_week))}"
    now = NEW_YEAR + timedelta(days=offset, hours=12)
    earlier = (now - timedelta(days=back) for back in itertools.count())
    last = next(day for day in earlier if day.day in of_month and day.isoweekday() % 7 in of_week)
    assert schedule(cron).last_until(int(now.timestamp()) * 1000) == last.timestamp() * 1000
