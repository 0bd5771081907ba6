"""When a digest stops taking items."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Final

from workfile_celery.formats.notifications.schema import TIME_OF_DAY, is_zone
from workfile_celery.plan.wall_clock import WallClock
from workfile_triggers.schedule.clock import find_zone

_DAY_S: Final = 86_400


@dataclass(frozen=True)
class Closing:
    window: timedelta | None
    at: str | None
    timezone: str | None
    max_items: int | None

    def problem(self) -> str | None:
        if (self.window is None) == (self.at is None):
            return "A digest needs exactly one of `window` and `at`."
        if self.at is not None and self.timezone is None:
            return "A digest with `at` needs a `timezone`."
        return next((message for _, message in objections(vars(self))), None)

    def next_ms(self, now_ms: int) -> int | None:
        """When the clock next reaches `at`: once a day, even where it skips or repeats that time."""
        if self.at is None or self.timezone is None:
            return None
        clock, now = WallClock(find_zone(self.timezone)), now_ms // 1000
        wall = clock.shows(now) // _DAY_S * _DAY_S + int(self.at[:2]) * 3600 + int(self.at[3:]) * 60
        while clock.reaches(wall) <= now:
            wall += _DAY_S
        return clock.reaches(wall) * 1000


def objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if (at := arguments.get("at")) is not None and not TIME_OF_DAY.fullmatch(at):
        yield "at", "`at` is written HH:MM, from 00:00 to 23:59."
    if (zone := arguments.get("timezone")) is not None and not is_zone(zone):
        yield "timezone", "`timezone` is not an IANA name, such as Europe/Berlin."
    if (most := arguments.get("max_items")) is not None and most < 1:
        yield "max_items", "`max_items` must be at least 1."
    if (window := arguments.get("window")) is not None and window < timedelta():
        yield "window", "`window` cannot be negative."
