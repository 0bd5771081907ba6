"""An imported schedule fires when Celery's own does. Celery's `is_due` is the judge."""

import itertools
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab, schedule
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from workfile_celery.authoring.beat_import.timing import timing_of
from workfile_celery.formats.cron_days import doubt_about
from workfile_triggers.schedule.occurrences import schedule_for, times_after

SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]
WEEKDAYS = ["sun", "mon", "Tue", "wed", "THU", "friday", "sat"]


def fields(first, last, names=None):
    """Every form that `crontab` takes for a field."""
    number = st.integers(first, last)
    word = number.map(str) | (st.sampled_from(names) if names else st.nothing())
    step = st.integers(1, last + 5)
    term = st.one_of(
        word,
        st.builds("{}-{}".format, word, word),
        st.builds("{}-{}/{}".format, word, word, step),
        step.map("*/{}".format),
    )
    several = st.lists(number, min_size=1, max_size=6)
    return st.one_of(
        st.just("*"), number, st.lists(term, min_size=1, max_size=3).map(",".join), several, several.map(set)
    )


def celerys(make, zone, start):
    """The times at which a beat that never sleeps finds the entry due."""
    app, now = Celery(set_as_current=False), start
    app.conf.timezone = zone
    own = make(app=app, nowfun=lambda: now.astimezone(app.timezone))
    while True:
        last = now.astimezone(app.timezone)
        # Celery 5.4 misjudges a wait across a clock change by an hour, and learns better as the time nears.
        for early in (26 * HOUR, 3 * HOUR):
            now += max(own.remaining_estimate(last) - early, timedelta(0))
        due = now + own.remaining_estimate(last)
        now = due - SECOND
        assert not own.is_due(last).is_due
        now = due
        assert own.is_due(last).is_due
        yield due


def ours(make, zone, start):
    timing = timing_of(make(), ZoneInfo(zone))
    assert doubt_about(timing.config.get("cron", "")) is None
    for at_ms in times_after(schedule_for(timing.trigger, timing.config), int(start.timestamp() * 1000)):
        yield datetime.fromtimestamp(at_ms / 1000, UTC)


def is_near_a_clock_change(moment, zone):
    return len({(moment + hours * HOUR).astimezone(ZoneInfo(zone)).utcoffset() for hours in (-3, 3)}) > 1


@settings(max_examples=400)
@given(
    st.tuples(fields(0, 59), fields(0, 23), fields(0, 6, WEEKDAYS), fields(1, 31), fields(1, 12)),
    st.sampled_from(ZONES),
    st.datetimes(datetime(2026, 1, 1), datetime(2032, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_a_crontab_fires_at_celerys_times_away_from_clock_changes(spec, zone, start):
    def make(**more):
        return crontab(*spec, **more)

    try:
        next(celerys(make, "UTC", start))
    except (ValueError, RuntimeError):
        # It names a date that never comes.
        assume(False)
    assume(not is_near_a_clock_change(start, zone))
    for mine, theirs in itertools.islice(
        zip(ours(make, zone, start), celerys(make, zone, start), strict=False), 12
    ):
        if is_near_a_clock_change(mine, zone) or is_near_a_clock_change(theirs, zone):
            break
        assert mine == theirs


@pytest.mark.parametrize(
    ("hour", "night", "expected"),
    [
        (2, "2026-03-28", ["03:00 CEST", "02:30 CEST"]),
        (2, "2026-10-24", ["02:30 CEST", "02:30 CET"]),
        ("*", "2026-03-28", ["00:30 CET", "01:30 CET", "03:30 CEST"]),
        ("*", "2026-10-24", ["01:30 CEST", "02:30 CEST", "02:30 CET", "03:30 CET"]),
    ],
)
def test_at_a_clock_change_it_does_as_the_manual_says(hour, night, expected):
    found = ours(lambda: crontab(30, hour), "Europe/Berlin", datetime.fromisoformat(f"{night}T23:00Z"))
    shown = (f"{moment.astimezone(ZoneInfo('Europe/Berlin')):%H:%M %Z}" for moment in found)
    assert list(itertools.islice(shown, len(expected))) == expected


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("seconds", [1.5, 30, 60, 90, 3600, 5400, 7300, 86_400, 100_000, 7 * 86_400])
def test_an_interval_keeps_celerys_pace(seconds, relative):
    def make(**more):
        return schedule(seconds, relative, **more)

    mine = list(itertools.islice(ours(make, "UTC", datetime(2026, 1, 1, 10, 17, tzinfo=UTC)), 5))
    assert list(itertools.islice(celerys(make, "UTC", mine[0]), 4)) == mine[1:]


def test_a_relative_day_is_the_apps_midnight():
    def make(**more):
        return schedule(timedelta(days=1), True, **more)

    start = datetime(2026, 1, 1, 10, 17, tzinfo=UTC)
    assert next(ours(make, "Asia/Kathmandu", start)) == next(celerys(make, "Asia/Kathmandu", start))


@pytest.mark.parametrize(
    ("made", "cron"),
    [
        (crontab(), "* * * * *"),
        (crontab("*/15", "9-17", "mon-fri"), "*/15 9-17 * * mon-fri"),
        (crontab(0, 22, "sat", "1-7"), "0 22 1-7 * &sat"),
        (crontab(0, 0, "0-6", 1, "*/3"), "0 0 1 */3 *"),
        (crontab("*/90", "22-2"), "0 0-2,22,23 * * *"),
    ],
)
def test_the_expression_is_one_that_a_person_would_write(made, cron):
    assert timing_of(made, UTC).config == {"cron": cron, "timezone": "UTC"}


def test_a_fixed_offset_has_a_name():
    name = timing_of(crontab(), timezone(2 * HOUR)).config["timezone"]
    assert ZoneInfo(name).utcoffset(datetime.now(UTC)) == 2 * HOUR
