"""Cron expressions, over wall times.

croniter finds the matches. It is handed only what it reads as the author would: it takes `*/90` for
hourly, `5-5` for every minute, and `R` for a new random number each time. It also moves `31W` to the end of
a shorter month, so those matches are passed over. So are those on other weekdays than `&` asks for.
"""

import calendar
import copy
import functools
import re
import time
from dataclasses import dataclass

from croniter import CroniterBadDateError, CroniterError, croniter

from workfile_celery.formats.cron_days import BOTH, EITHER, fields_of

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_ORDER = "minute, hour, day of month, month, day of week, and then seconds if wanted"
_TERM = re.compile(r"(?:\*|(?P<low>[a-z0-9]+)(?:-(?P<high>[a-z0-9]+))?)(?:/(?P<step>[0-9]{1,9}))?")
_DAY_S = 86_400
_LEAP_YEAR = 2000
_EVERY_WEEKDAY = frozenset(range(7))
_RANDOM = re.compile(r"[rh](\(.*\))?(/.*)?")


@dataclass(frozen=True)
class _Field:
    name: str
    first: int
    size: int
    value_names: str = ""

    def number(self, text: str) -> int:
        for number, name in enumerate(self.value_names.split(), self.first):
            if len(text) >= 3 and name.startswith(text):
                return number
        # Sunday is both 0 and 7.
        last = self.first + self.size - (self is not _WEEKDAY)
        if not re.fullmatch("[0-9]{1,9}", text) or not self.first <= int(text) <= last:
            names = " or a name" if self.value_names else ""
            raise ValueError(f"the {self.name} must be from {self.first} to {last}{names}, not {text}")
        return int(text)


_DAY = _Field("day of month", 1, 31)
_WEEKDAY = _Field("day of week", 0, 7, _WEEKDAYS)
_FIELDS = (
    _Field("minute", 0, 60),
    _Field("hour", 0, 24),
    _DAY,
    _Field("month", 1, 12, _MONTHS),
    _WEEKDAY,
    _Field("second", 0, 60),
)


@dataclass(frozen=True)
class CronExpression:
    """`needed_day` is a day that a month must have for the expression to fire in it.

    `weekdays`, with 0 for Sunday, are those that a match must also fall on.
    """

    matcher: croniter
    every_hour: bool
    needed_day: int = 1
    weekdays: frozenset[int] = _EVERY_WEEKDAY

    def next_after(self, wall: int) -> int:
        while True:
            # A croniter keeps its position, and this one is shared.
            wall = int(copy.copy(self.matcher).get_next(float, start_time=float(wall)))
            start, days = _month_of(wall)
            if days < self.needed_day:
                wall = start + days * _DAY_S - 1
            elif _weekday_of(wall) not in self.weekdays:
                wall += _DAY_S - wall % _DAY_S - 1
            else:
                return wall

    def last_until(self, wall: int) -> int | None:
        while True:
            try:
                wall = int(copy.copy(self.matcher).get_prev(float, start_time=float(wall + 1)))
            except CroniterBadDateError:
                return None
            start, days = _month_of(wall)
            if days < self.needed_day:
                wall = start - 1
            elif _weekday_of(wall) not in self.weekdays:
                wall -= wall % _DAY_S + 1
            else:
                return wall


def _weekday_of(wall: int) -> int:
    return (time.gmtime(wall).tm_wday + 1) % 7


def _month_of(wall: int) -> tuple[int, int]:
    """Return the wall time at which that time's month starts, and the number of its days."""
    year, month = time.gmtime(wall)[:2]
    return calendar.timegm((year, month, 1, 0, 0, 0)), calendar.monthrange(year, month)[1]


@functools.lru_cache(maxsize=1024)
def parse_cron(text: str) -> CronExpression:
    """Raises `ValueError` that names the cause."""
    try:
        fields, needs_both = _fields(text)
        weekdays = _EVERY_WEEKDAY
        if needs_both:
            weekdays, fields[4] = frozenset(map(int, fields[4].split(","))), "*"
        needed_day = _needed_day(fields[2], fields[3])
        matcher = croniter(" ".join(fields).replace("lw", "31w"), start_time=0.0)
        expression = CronExpression(matcher, matcher.expanded[1] == ["*"], needed_day, weekdays)
        expression.next_after(0)
    except CroniterBadDateError:
        raise ValueError(
            f"The cron expression {text!r} never fires: those months have no such day."
        ) from None
    except CroniterError:
        raise ValueError(f"The cron expression {text!r} is malformed. Its fields are {_ORDER}.") from None
    except ValueError as cause:
        raise ValueError(f"The cron expression {text!r} cannot be used: {cause}.") from None
    return expression


def _needed_day(day: str, months: str) -> int:
    """Return the day before a W, or else 1. Raise as croniter does if none of the months has that day."""
    needed = int(found[1]) if (found := re.fullmatch("([0-9]+)w", day)) else 1
    if months != "*" and all(calendar.monthrange(_LEAP_YEAR, int(n))[1] < needed for n in months.split(",")):
        raise CroniterBadDateError
    return needed


def _fields(text: str) -> tuple[list[str], bool]:
    """Return the fields as croniter is to get them, and whether a day must match both day fields."""
    lowered = text.strip().lower()
    if lowered.startswith("@") and lowered not in _ALIASES:
        raise ValueError(f"the names are {', '.join(_ALIASES)}; for a fixed pace, use schedule.every")
    if lowered.startswith(("tz=", "cron_tz=")):
        raise ValueError("the zone goes in `timezone`")
    written = fields_of(_ALIASES.get(lowered, lowered))
    if BOTH in written or EITHER in written:
        raise ValueError(f"{BOTH} or {EITHER} goes just before the day of week, with no space between")
    if len(written) not in (5, 6):
        raise ValueError(f"it has {len(written)} fields, and needs 5 or 6: {_ORDER}")
    if len(written) == 6 and _has_seconds_first(written):
        raise ValueError(
            f"it seems to put seconds first, but the order is {_ORDER} (0-59 there means every second)"
        )
    joint = written[4][0] if written[4][0] in (BOTH, EITHER) else ""
    written[4] = written[4].removeprefix(joint)
    fields = [_field(field, part) for field, part in zip(_FIELDS, written, strict=False)]
    _check_days(written[2], written[4], fields[2], fields[4], joint)
    return fields, joint == BOTH and "*" not in (fields[2], fields[4])


def _has_seconds_first(written: list[str]) -> bool:
    """As Spring and Quartz have it. Few schedules really fire every second of only some minutes."""
    return bool(re.search("[?a-gi-qs-z]", written[5])) or (written[5] == "*" and set(written) != {"*"})


def _field(field: _Field, text: str) -> str:
    if text in ("*", "*/1") or (text == "?" and field in (_DAY, _WEEKDAY)):
        return "*"
    terms = [_term(field, term) for term in text.split(",")]
    if field is _DAY and len(terms) > 1 and "w" in text:
        raise ValueError("W goes with one day of month, not a list")
    if field is _WEEKDAY and len({term[0] == "l" or "#" in term for term in terms}) > 1:
        raise ValueError("the day of week cannot mix plain days with # or L")
    return ",".join(terms)


def _term(field: _Field, term: str) -> str:
    if _RANDOM.fullmatch(term):
        raise ValueError(f"{term[0].upper()} picks a random {field.name}, so write the one that you want")
    if field is _DAY and (found := re.fullmatch(r"lw?|([0-9]+)w", term)):
        return f"{field.number(found[1])}w" if found[1] else term
    if field is _WEEKDAY and (found := re.fullmatch(r"l([0-9])|([a-z0-9]+)#([1-5])", term)):
        day = field.number(found[1] or found[2]) % 7
        return f"l{day}" if found[1] else f"{day}#{found[3]}"
    if not (found := _TERM.fullmatch(term)):
        raise ValueError(f"{term!r} is not a value, a range or a step of the {field.name}")
    low = field.number(found["low"]) if found["low"] else field.first
    if found["high"]:
        high = field.number(found["high"])
    else:
        high = low if found["low"] and not found["step"] else max(low, field.first + field.size - 1)
    # A range such as 22-2 or fri-mon goes round.
    span = range(low, high + 1 + (field.size if high < low else 0))
    step = int(found["step"] or 1)
    if step == 0:
        raise ValueError(f"the step of {term} is zero")
    if step > (len(span) if found["high"] else field.size):
        raise ValueError(f"the step of {term} is larger than its range; for a fixed pace, use schedule.every")
    return ",".join(str((value - field.first) % field.size + field.first) for value in span[::step])


def _check_days(written_day: str, written_weekday: str, day: str, weekday: str, joint: str) -> None:
    """With both day fields set, a day that matches either fires; but not all crons agree on these."""
    if day == "*" or weekday == "*":
        if joint == EITHER:
            raise ValueError(f"with {EITHER}, a day field that is * would match every day")
        return
    if "w" in day or "l" in weekday or "#" in weekday:
        raise ValueError("with W, # or L before a weekday, the other day field must be *")
    if not joint and (written_day.startswith("*") or written_weekday.startswith("*")):
        raise ValueError(
            "crons disagree on whether a day must match both day fields when one is a step from *; "
            f"write {BOTH}{written_weekday} for both, as in Celery's crontab, "
            f"or {EITHER}{written_weekday} for either"
        )
