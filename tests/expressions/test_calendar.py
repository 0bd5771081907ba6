import functools
import random
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workfile_celery.expressions.cost import Meter
from workfile_celery.expressions.operations.calendar import OPERATIONS, WEEKDAYS
from workfile_celery.expressions.strftime import find_zone, write_time, zone_names
from workfile_celery.plan import times
from workfile_celery.plan.values import Fault

BERLIN, SAO_PAULO, HAVANA, APIA = "Europe/Berlin", "America/Sao_Paulo", "America/Havana", "Pacific/Apia"
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
# Changes of half an hour, two hours and a day; at, just after and across midnight.
ODD_ZONES = [
    *(BERLIN, SAO_PAULO, HAVANA, APIA, "Australia/Lord_Howe", "Antarctica/Troll", "America/St_Johns"),
    *("Europe/Dublin", "Africa/Cairo", "Asia/Beirut", "America/Nuuk", "Pacific/Kiritimati"),
]


def call(name, *operands):
    return OPERATIONS[name](Meter(10**7), *operands)


@pytest.mark.parametrize(
    ("name", "operands", "result"),
    [
        ("date_in_zone", ("2026-01-14T23:00:00Z", BERLIN), "2026-01-15"),
        ("date_in_zone", ("2026-01-14T22:59:59.999999Z", BERLIN), "2026-01-14"),
        ("add_months", ("2026-01-31", 1), "2026-02-28"),
        ("add_months", ("2024-01-31", 1), "2024-02-29"),
        ("add_months", ("2026-01-31", 2), "2026-03-31"),
        ("add_months", ("2024-02-29", -12), "2023-02-28"),
        ("add_months", ("2096-02-29", 48), "2100-02-28"),
        ("add_months", ("0001-02-01", -1), "0001-01-01"),
        ("add_months", ("9999-11-30", 1), "9999-12-30"),
        # It is still 31 January in UTC, and already 1 February in Berlin.
        ("add_months", ("2026-01-31T23:30:00Z", 2, BERLIN), "2026-03-31T22:30:00Z"),
        ("add_months", ("2026-01-29T01:30:00.5Z", 2, BERLIN), "2026-03-29T01:00:00Z"),
        ("add_days", ("2026-12-31", 1), "2027-01-01"),
        ("add_days", ("2026-03-28T08:00:00.25Z", 1, BERLIN), "2026-03-29T07:00:00.25Z"),
        ("add_days", ("2026-10-26T01:30:00Z", -1, BERLIN), "2026-10-25T00:30:00Z"),
        ("add_days", ("2026-10-25T01:30:00Z", 0, BERLIN), "2026-10-25T01:30:00Z"),
        ("days_between", ("2024-03-01", "2024-02-28"), -2),
        ("start_of_day", ("2026-01-15T12:00:00Z", BERLIN), "2026-01-14T23:00:00Z"),
        ("start_of_day", ("2026-03-29T12:00:00Z", BERLIN), "2026-03-28T23:00:00Z"),
        # No midnight, two midnights, no such day, and a gap from 23:30 to 00:30.
        ("start_of_day", ("2018-11-04", SAO_PAULO), "2018-11-04T03:00:00Z"),
        ("start_of_day", ("2024-11-03T05:30:00Z", HAVANA), "2024-11-03T04:00:00Z"),
        ("start_of_day", ("2011-12-30", APIA), "2011-12-30T10:00:00Z"),
        ("start_of_day", ("1919-03-31", "America/Toronto"), "1919-03-31T04:30:00Z"),
        ("start_of_day", ("0001-01-01", "UTC"), "0001-01-01T00:00:00Z"),
        ("local_time", ("2026-07-01", "9:00", BERLIN), "2026-07-01T07:00:00Z"),
        ("local_time", ("2026-03-29", "02:30", BERLIN), "2026-03-29T01:00:00Z"),
        ("local_time", ("2026-10-25", "02:30:15.5", BERLIN), "2026-10-25T00:30:15.5Z"),
        ("local_time", ("9999-12-31", "23:59:59", BERLIN), "9999-12-31T22:59:59Z"),
        ("next_business_day", ("2026-12-23", []), "2026-12-24"),
        ("next_business_day", ("2026-12-24", ["2026-12-28", "2026-12-25"]), "2026-12-29"),
        ("next_business_day", ("2026-12-24", [], ["fri", "sat"]), "2026-12-27"),
        ("next_business_day", ("2026-12-25", [], []), "2026-12-26"),
    ],
)
def test_known_dates(name, operands, result):
    assert call(name, *operands) == result


@pytest.mark.parametrize(
    ("name", "operands", "cause"),
    [
        ("add_months", ("9999-12-01", 1), "are 1 to 9999"),
        ("add_months", ("0001-01-31", -1), "are 1 to 9999"),
        ("add_months", ("2026-03-17", 10**30), "are 1 to 9999"),
        ("add_days", ("2026-03-17", -(10**30)), "are 1 to 9999"),
        ("start_of_day", ("0001-01-01", BERLIN), "are 1 to 9999"),
        ("local_time", ("9999-12-31", "23:00", HAVANA), "are 1 to 9999"),
        ("date_in_zone", ("9999-12-31T23:30:00Z", BERLIN), "are 1 to 9999"),
        ("next_business_day", ("9999-12-31", []), "are 1 to 9999"),
        ("add_days", ("2026-02-30", 1), "no such day"),
        ("add_days", ("20260317", 1), "needs a date"),
        ("add_days", ("2026-03-17T00:00:00Z", 1), "needs a date"),
        ("add_days", ("2026-03-17", 1.5), "needs an int"),
        ("add_days", (None, 1), "needs a date"),
        ("start_of_day", (7, "UTC"), "needs a timestamp"),
        ("start_of_day", ("2026-03-17", "Mars/Olympus"), "IANA"),
        ("local_time", ("2026-03-17", "24:00", "UTC"), "time of day"),
        ("local_time", ("2026-03-17", "09:15+01:00", "UTC"), "time of day"),
        ("next_business_day", ("2026-03-17", ["25.12.2026"]), "needs a date"),
        ("next_business_day", ("2026-03-17", [], [["sat"]]), "among mon"),
        ("next_business_day", ("2026-03-17", [], list(WEEKDAYS)), "leaves no day"),
    ],
)
def test_a_fault_names_its_cause_and_no_value(name, operands, cause):
    with pytest.raises(Fault, match=cause) as caught:
        call(name, *operands)
    assert not any(text in caught.value.message for text in operands if isinstance(text, str))


def test_holidays_are_paid_for():
    with pytest.raises(Fault, match="expression_cost"):
        OPERATIONS["next_business_day"](Meter(1000), "2026-01-01", ["2026-01-02"] * 1000)


@functools.cache
def days_of_change(name):
    """The days around each change of offset from 1990 to 2040."""
    zone, start = find_zone(name), datetime(1990, 1, 1, tzinfo=UTC)
    offsets = [(start + n * DAY).astimezone(zone).utcoffset() for n in range(50 * 365)]
    changes = [n for n in range(1, len(offsets)) if offsets[n] != offsets[n - 1]]
    largest = max(changes, key=lambda n: abs(offsets[n] - offsets[n - 1]))
    chosen = [largest, *random.Random(name).sample(changes, min(3, len(changes)))]
    return [(start + (n + shift) * DAY).date() for n in chosen for shift in (-1, 0)]


@pytest.mark.parametrize("name", ODD_ZONES)
def test_a_local_time_is_the_first_minute_at_which_a_watched_clock_has_reached_it(name):
    zone = find_zone(name)
    for day in days_of_change(name):
        midnight = datetime.combine(day, time())
        moment = midnight.replace(tzinfo=UTC) - timedelta(hours=15)
        for wall in (midnight + n * MINUTE for n in range(0, 24 * 60, 15)):
            while moment.astimezone(zone).replace(tzinfo=None) < wall:
                moment += MINUTE
            expected = times.format_timestamp(moment)
            assert call("local_time", str(day), f"{wall:%H:%M}", name) == expected, wall
            assert wall != midnight or call("start_of_day", str(day), name) == expected


MOMENTS = st.builds(datetime.combine, st.dates(date(1800, 1, 1), date(2200, 1, 1)), st.times(), st.just(UTC))
ZONES = st.sampled_from(sorted(zone_names()))


@given(MOMENTS, ZONES)
def test_a_day_starts_at_the_first_moment_that_has_its_date(moment, name):
    zone, text = find_zone(name), times.format_timestamp(moment)
    start = times.parse_timestamp(call("start_of_day", text, name))
    day = moment.astimezone(zone).date()
    assert call("date_in_zone", text, name) == str(day)
    assert start <= moment
    assert (start - timedelta.resolution).astimezone(zone).date() < start.astimezone(zone).date() == day


@given(MOMENTS, st.integers(-4000, 4000).filter(bool), ZONES)
def test_adding_days_keeps_the_local_time_where_the_day_has_it(moment, count, name):
    zone = find_zone(name)
    wanted = moment.astimezone(zone).replace(fold=0) + count * DAY
    reached = times.parse_timestamp(call("add_days", times.format_timestamp(moment), count, name))
    if wanted.astimezone(UTC).astimezone(zone) == wanted:
        assert reached == wanted.astimezone(UTC)
    else:
        assert (reached - timedelta.resolution).astimezone(zone) < wanted < reached.astimezone(zone)


@given(st.dates(date(100, 1, 1), date(9900, 1, 1)), st.integers(-1000, 1000))
def test_adding_months_keeps_the_day_or_ends_the_month(day, count):
    later = date.fromisoformat(call("add_months", str(day), count))
    assert 12 * (later.year - day.year) + later.month - day.month == count
    assert later.day == day.day or (later.day < day.day and (later + DAY).day == 1)
    assert call("add_days", str(day), call("days_between", str(day), str(later))) == str(later)


@given(
    st.dates(date(2, 1, 1), date(9998, 1, 1)),
    st.lists(st.integers(-2, 12)),
    st.lists(st.sampled_from(WEEKDAYS), max_size=6),
)
def test_the_next_business_day_is_the_first_open_one(day, offsets, weekend):
    holidays = [str(day + n * DAY) for n in offsets]
    later = (day + n * DAY for n in range(1, 30))
    open_days = [str(d) for d in later if str(d) not in holidays and d.ctime()[:3].lower() not in weekend]
    assert call("next_business_day", str(day), holidays, weekend) == open_days[0]


@given(MOMENTS, ZONES)
def test_a_time_that_was_written_with_its_offset_reads_back(moment, name):
    local = moment.astimezone(find_zone(name))
    for pattern in ("%FT%T.%f%z", "%F %T.%f %z", "%FT%T.%f%:z", "%Y%m%dT%H%M%S.%f%z"):
        assert times.read_written_time(write_time(local, pattern)) == moment
    assert write_time(local.replace(microsecond=0), "%FT%T%:z") == local.isoformat(timespec="seconds")


@pytest.mark.parametrize(
    "text",
    ["2026-01-31 09:00 UTC", "2026-01-31t09:00:00z", "2026-01-31 12:00:00 +03", "2026-01-31T03:30-0530"],
)
def test_other_spellings_that_name_one_moment_are_read(text):
    assert times.read_written_time(text) == datetime(2026, 1, 31, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31 09:00:00",
        "2026-01-31 09:00 CST",
        "2026-01-31 09:00+0160",
        "0001-01-01T00:00+01",
        "2026-01-31",
    ],
)
def test_a_time_without_a_plain_offset_is_refused(text):
    with pytest.raises(ValueError, match="with an offset"):
        times.read_written_time(text)
