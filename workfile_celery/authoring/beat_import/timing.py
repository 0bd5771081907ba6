"""A Celery schedule as a trigger that fires at the same times."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from typing import Any, Final

from celery import schedules

from workfile_celery.authoring.beat_import.entries import CannotCarry
from workfile_celery.formats.cron_days import BOTH
from workfile_triggers.schedule.clock import find_zone
from workfile_triggers.schedule.occurrences import schedule_for

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MILLISECOND: Final = timedelta(milliseconds=1)
_UNITS: Final = {
    "d": _DAY,
    "h": _HOUR,
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": _MILLISECOND,
}
_WEEKDAYS: Final = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


@dataclass(frozen=True)
class Timing:
    """`note` says how its times differ from Celery's, if they do."""

    trigger: str
    config: dict[str, str]
    note: str | None = None


def timing_of(schedule: Any, zone: tzinfo) -> Timing:
    """`zone` is the app's. A subclass may fire at any time at all, so only Celery's own classes count."""
    kind = type(schedule)
    if schedule is None:
        raise CannotCarry("It has no schedule.")
    if kind is schedules.solar:
        raise CannotCarry("It has a solar schedule, and no trigger follows the sun.")
    if kind not in (schedules.crontab, schedules.schedule):
        raise CannotCarry(f"Its schedule is a {kind.__module__}.{kind.__name__}, whose times only it knows.")
    if schedule.nowfun is not None:
        raise CannotCarry("Its schedule has a `nowfun`, so its clock is not the app's.")
    timing = _cron(_expression(schedule), zone) if kind is schedules.crontab else _paced(schedule, zone)
    try:
        schedule_for(timing.trigger, timing.config)
    except ValueError as error:
        raise CannotCarry(str(error)) from None
    return timing


def _cron(expression: str, zone: tzinfo) -> Timing:
    return Timing("schedule.cron", {"cron": expression, "timezone": _zone_name(zone)})


def _expression(crontab: Any) -> str:
    """From the values that Celery has expanded each field to, so that no spelling is read twice."""
    day, weekday = (
        _field(crontab.day_of_month, range(1, 32)),
        _field(crontab.day_of_week, range(7), _WEEKDAYS),
    )
    joint = "" if "*" in (day, weekday) else BOTH
    minute, hour = _field(crontab.minute, range(60)), _field(crontab.hour, range(24))
    return f"{minute} {hour} {day} {_field(crontab.month_of_year, range(1, 13))} {joint}{weekday}"


def _field(chosen: Collection[int], every: range, names: tuple[str, ...] = ()) -> str:
    values = [value for value in every if value in chosen]
    if not values:
        raise CannotCarry("A field of its crontab is empty, so it never fires.")
    if len(values) == len(every):
        return "*"
    if not names and len(values) > 2 and values == [*every[:: values[1] - values[0]]]:
        return f"*/{values[1] - values[0]}"
    terms = []
    for _, pairs in itertools.groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [names[value] if names else str(value) for _, value in pairs]
        terms += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(terms)


def _paced(schedule: Any, zone: tzinfo) -> Timing:
    interval, note = schedule.run_every, None
    if schedule.relative and (unit := next((u for u in _UNITS.values() if interval >= u), None)):
        # Celery rounds each time down to the interval's largest unit, and counts the next from there.
        interval -= interval % unit
        if interval in (_DAY, _HOUR):
            return _cron("0 0 * * *" if interval == _DAY else "0 * * * *", zone)
        if unit >= _HOUR and _zone_name(zone) != "UTC":
            note = "Its interval is rounded by the clock in UTC here, and in Celery by the app's time zone."
    if interval < _MILLISECOND:
        raise CannotCarry("Its interval is shorter than a millisecond.")
    rest, text = round(interval / _MILLISECOND) * _MILLISECOND, ""
    if rest != interval:
        note = "Its interval is rounded to the millisecond."
    for suffix, unit in _UNITS.items():
        count, rest = divmod(rest, unit)
        text += f"{count}{suffix}" if count else ""
    return Timing("schedule.every", {"interval": text}, note)


def _zone_name(zone: tzinfo) -> str:
    """A ZoneInfo and a pytz zone both print as their name. A fixed offset has one if it is whole hours."""
    offset = zone.utcoffset(None)
    if offset is not None and not offset % _HOUR:
        # These names have the sign the other way round.
        return f"Etc/GMT{-offset // _HOUR:+d}" if offset else "UTC"
    try:
        return find_zone(str(zone)).key
    except ValueError:
        raise CannotCarry(f"The app's time zone, {zone}, has no IANA name. Set its `timezone`.") from None
