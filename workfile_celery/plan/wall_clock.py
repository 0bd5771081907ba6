"""A time zone's wall clock, which sometimes skips and sometimes repeats.

An *instant* counts seconds since the Unix epoch. A *wall time* counts them as if the clock showed UTC.
"""

import bisect
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo

from workfile_celery.plan.times import EPOCH

_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class WallClock:
    zone: tzinfo

    def shows(self, instant: int) -> int:
        local = (EPOCH + instant * _SECOND).astimezone(self.zone)
        return (local.replace(tzinfo=UTC) - EPOCH) // _SECOND

    def instants(self, wall: int) -> list[int]:
        """When the clock shows this time, in order: once, twice or never."""
        before, after = self._readings(wall)
        return [] if before > after else sorted({before, after})

    def change_near(self, wall: int) -> int:
        """The first instant after the change that skips or repeats this time."""
        earlier, later = sorted(self._readings(wall))
        offset = self.shows(earlier) - earlier
        between = range(earlier, later + 1)
        return earlier + bisect.bisect_left(between, True, key=lambda at: self.shows(at) - at != offset)

    def reaches(self, wall: int) -> int:
        """The first instant at which the clock shows this time or a later one."""
        instants = self.instants(wall)
        return instants[0] if instants else self.change_near(wall)

    def latest_shown(self, instant: int) -> int:
        """The latest time that the clock has shown: after it goes back, not the present one."""
        wall = self.shows(instant)
        return wall if instant == self.instants(wall)[0] else self.shows(self.change_near(wall) - 1)

    def _readings(self, wall: int) -> tuple[int, int]:
        """The time, read with the offset before a nearby change and with the one after it."""
        local = (EPOCH + wall * _SECOND).replace(tzinfo=self.zone)
        return (local - EPOCH) // _SECOND, (local.replace(fold=1) - EPOCH) // _SECOND
