"""When a daily window on a user's own clock ends."""

import functools
import re
import zoneinfo
from datetime import datetime
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.notifications.model import QuietHours

_CLOCK: Final = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]")
_MINUTE_MS: Final = 60_000


def check(hours: QuietHours) -> None:
    problem = None
    if not (_CLOCK.fullmatch(hours.start) and _CLOCK.fullmatch(hours.end)):
        problem = "Quiet hours start and end at a time written HH:MM, from 00:00 to 23:59."
    elif hours.start == hours.end:
        problem = "Quiet hours cannot start and end at the same time."
    elif hours.timezone not in _zone_names():
        problem = f"{hours.timezone!r} is not an IANA time zone, such as Europe/Berlin."
    if problem:
        raise WorkfileError("preferences.quiet_hours", problem)


def quiet_until_ms(hours: QuietHours, now_ms: int) -> int | None:
    """The first moment at which the user's clock reads a time outside the window; None if it does now."""
    zone = zoneinfo.ZoneInfo(hours.timezone)
    start, end = _minutes(hours.start), _minutes(hours.end)

    def is_quiet(at_ms: int) -> bool:
        local = datetime.fromtimestamp(at_ms // 1000, zone)
        minute = local.hour * 60 + local.minute
        return start <= minute < end if start <= end else not end <= minute < start

    if not is_quiet(now_ms):
        return None
    # Reading the clock minute by minute needs no rule for times that it skips or repeats.
    at_ms = now_ms - now_ms % _MINUTE_MS + _MINUTE_MS
    while is_quiet(at_ms):
        at_ms += _MINUTE_MS
    return at_ms


def _minutes(clock: str) -> int:
    return int(clock[:2]) * 60 + int(clock[3:])


@functools.cache
def _zone_names() -> frozenset[str]:
    # `localtime` would mean something else on each worker.
    return frozenset(zoneinfo.available_timezones() - {"localtime"})
