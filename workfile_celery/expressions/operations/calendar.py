"""Dates, and the times that a zone's clock shows on them.

A local time is the first moment at which the clock shows that time or a later one, as in a schedule: a
skipped time is the end of the gap, and a repeated one is the first of the two.
"""

import functools
import re
from calendar import monthrange
from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta, tzinfo
from typing import Final

from workfile_celery.expressions.cost import CONVERSION, Meter
from workfile_celery.expressions.operations.operands import (
    as_date,
    as_int,
    as_list,
    as_string,
    time_text,
    wrong_kind,
)
from workfile_celery.expressions.strftime import find_zone
from workfile_celery.plan import times
from workfile_celery.plan.typed import DateText, TimestampText
from workfile_celery.plan.values import Fault, Value
from workfile_celery.plan.wall_clock import WallClock

WEEKDAYS: Final = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SECOND: Final = timedelta(seconds=1)
_TIME_OF_DAY: Final = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,6}))?)?", re.ASCII)
# Finding the end of a gap takes some twenty readings of the clock.
_CLOCK_COST: Final = 8 * CONVERSION


def parse_time_of_day(text: str) -> time:
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        raise ValueError("a time of day is from 00:00 to 23:59:59, such as 09:00 or 17:30:15")
    hour, minute, second, fraction = match.groups("0")
    return time(int(hour), int(minute), int(second), int(fraction.ljust(6, "0")))


def is_date(value: Value) -> bool:
    """Tell a date from a timestamp. In `json` data, either may be plain text."""
    return isinstance(value, str) and len(value) == len("2026-01-31") and value[4] == "-"


def _as_zone(meter: Meter, user: str, value: Value) -> tzinfo:
    meter.charge(_CLOCK_COST)
    return find_zone(as_string(user, value))


def _shown(meter: Meter, user: str, value: Value, zone: tzinfo) -> datetime:
    """Return a timestamp as the zone's clock shows it."""
    if type(value) not in (str, TimestampText):
        raise wrong_kind(user, "a timestamp", value)
    meter.charge(CONVERSION + len(value))
    return times.parse_timestamp(value).astimezone(zone)


def _reached(day: date, clock_time: time, zone: tzinfo) -> datetime:
    """Return the moment at which the zone's clock first shows this time on this day, or a later one."""
    wall, fraction = divmod(datetime.combine(day, clock_time, UTC) - times.EPOCH, _SECOND)
    clock = WallClock(zone)
    instants = clock.instants(wall)
    since_epoch = instants[0] * _SECOND + fraction if instants else clock.change_near(wall) * _SECOND
    return times.EPOCH + since_epoch


def _days_later(day: date, count: int) -> date:
    return day + timedelta(days=count)


def _months_later(day: date, count: int) -> date:
    """A day that the month lacks becomes its last one."""
    year, month = divmod(12 * day.year + day.month - 1 + count, 12)
    if not MINYEAR <= year <= MAXYEAR:
        raise OverflowError
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


def _adding(user: str, later: Callable[[date, int], date]) -> Callable[..., str]:
    def run(meter: Meter, value: Value, count: Value, *zone_name: Value) -> str:
        steps = as_int(user, count)
        if not zone_name:
            return DateText.of(later(as_date(meter, user, value), steps))
        zone = _as_zone(meter, user, zone_name[0])
        shown = _shown(meter, user, value, zone)
        if steps == 0:
            # In the second pass of a repeated hour, the same local time would be an earlier moment.
            return time_text(shown.astimezone(UTC), value)
        return time_text(_reached(later(shown.date(), steps), shown.time(), zone), value)

    return run


def _date_in_zone(meter: Meter, value: Value, zone_name: Value) -> str:
    return DateText.of(_shown(meter, "date", value, _as_zone(meter, "date", zone_name)).date())


def _days_between(meter: Meter, start: Value, end: Value) -> int:
    return (as_date(meter, "days_between", end) - as_date(meter, "days_between", start)).days


def _start_of_day(meter: Meter, value: Value, zone_name: Value) -> str:
    user = "start_of_day"
    zone = _as_zone(meter, user, zone_name)
    day = as_date(meter, user, value) if is_date(value) else _shown(meter, user, value, zone).date()
    return time_text(_reached(day, time(), zone), value)


def _local_time(meter: Meter, day: Value, clock_time: Value, zone_name: Value) -> str:
    user = "local_time"
    zone = _as_zone(meter, user, zone_name)
    return time_text(
        _reached(as_date(meter, user, day), parse_time_of_day(as_string(user, clock_time)), zone)
    )


def _next_business_day(meter: Meter, value: Value, holidays: Value, *weekend: Value) -> str:
    user = "next_business_day"
    day = as_date(meter, user, value)
    closed = {as_date(meter, user, holiday) for holiday in as_list(user, holidays)}
    names = as_list(user, weekend[0]) if weekend else WEEKDAYS[5:]
    meter.charge(len(names))
    if not all(name in WEEKDAYS for name in names):
        raise ValueError(f"the days of a weekend are among {', '.join(WEEKDAYS)}")
    working = {number for number, name in enumerate(WEEKDAYS) if name not in names}
    if not working:
        raise ValueError("the weekend leaves no day of the week")
    # Each week that this passes has a holiday, which is paid for.
    while (day := _days_later(day, 1)) in closed or day.weekday() not in working:
        pass
    return DateText.of(day)


def _with_faults(user: str, operation: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(operation)
    def run(meter: Meter, *operands: Value) -> Value:
        try:
            return operation(meter, *operands)
        except ValueError as error:
            raise Fault(f"`{user}` failed: {error}.") from None
        except OverflowError:
            raise Fault(f"`{user}` is out of range: the years are {MINYEAR} to {MAXYEAR}.") from None

    return run


OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    "date_in_zone": _with_faults("date", _date_in_zone),
    "add_days": _with_faults("add_days", _adding("add_days", _days_later)),
    "add_months": _with_faults("add_months", _adding("add_months", _months_later)),
    "days_between": _with_faults("days_between", _days_between),
    "start_of_day": _with_faults("start_of_day", _start_of_day),
    "local_time": _with_faults("local_time", _local_time),
    "next_business_day": _with_faults("next_business_day", _next_business_day),
}
