"""When a schedule fires. Pure: times are milliseconds since the Unix epoch, and no clock is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.plan.wall_clock import WallClock
from workfile_triggers.schedule.clock import find_zone
from workfile_triggers.schedule.cron import CronExpression, parse_cron

# Its times depend on its runs, so they cannot be listed; see `resting`.
AFTER = "schedule.after"
_LONGEST_INTERVAL = timedelta(days=36_500)
_LAST_MS = times.epoch_ms(times.parse_timestamp("9800-01-01T00:00:00Z"))


class Schedule(Protocol):
    def next_after(self, at_ms: int) -> int:
        """The first occurrence that is strictly later."""

    def last_until(self, at_ms: int) -> int | None:
        """The latest occurrence at or before."""


def schedule_for(trigger_name: str, config: Mapping[str, Value]) -> Schedule:
    """`config` is the trigger's plain configuration. Raises `ValueError` that names the cause."""
    if trigger_name == "schedule.every":
        text = _text(config, "interval")
        try:
            interval = times.parse_duration(text)
        except ValueError as error:
            raise ValueError(f"The interval {text!r} cannot be used: {error}.") from None
        return _Interval(interval_ms(interval))
    if trigger_name == "schedule.cron":
        expression = parse_cron(_text(config, "cron"))
        clock = WallClock(find_zone(_text(config, "timezone", "UTC")))
        return _Paced(expression, clock) if expression.every_hour else _Fixed(expression, clock)
    raise ValueError(f"{trigger_name} is not a schedule; the schedules are schedule.cron and schedule.every.")


def times_after(schedule: Schedule, at_ms: int) -> Iterator[int]:
    """Its occurrences, for as long as a timestamp can be written."""
    while at_ms < _LAST_MS and (at_ms := schedule.next_after(at_ms)) < _LAST_MS:
        yield at_ms


def _text(config: Mapping[str, Value], name: str, default: str | None = None) -> str:
    text = config.get(name, default)
    if not isinstance(text, str):
        raise ValueError(f"The schedule needs {name}, as a string.")
    return text


def interval_ms(interval: timedelta) -> int:
    if interval <= timedelta(0) or interval.microseconds % 1000:
        raise ValueError("The interval must be longer than zero, in whole milliseconds.")
    if interval > _LONGEST_INTERVAL:
        raise ValueError("The interval must be at most 100 years.")
    return times.to_ms(interval)


@dataclass(frozen=True)
class _Interval:
    """Aligned to the epoch, so neither a redeploy nor a second beat shifts it."""

    interval_ms: int

    def next_after(self, at_ms: int) -> int:
        return self.last_until(at_ms) + self.interval_ms

    def last_until(self, at_ms: int) -> int:
        return at_ms - at_ms % self.interval_ms


@dataclass(frozen=True)
class _Fixed:
    """Each time fires when the clock first reaches it: at the end of a gap, and not again on a repeat."""

    expression: CronExpression
    clock: WallClock

    def next_after(self, at_ms: int) -> int:
        return self.clock.reaches(self.expression.next_after(self.clock.latest_shown(at_ms // 1000))) * 1000

    def last_until(self, at_ms: int) -> int | None:
        wall = self.expression.last_until(self.clock.latest_shown(at_ms // 1000))
        return None if wall is None else self.clock.reaches(wall) * 1000


@dataclass(frozen=True)
class _Paced:
    """Fires whenever the clock shows a matching time: never in a gap, and in both passes of a repeat."""

    expression: CronExpression
    clock: WallClock

    def next_after(self, at_ms: int) -> int:
        instant = at_ms // 1000
        wall = self.clock.shows(instant)
        found = self._next(wall, instant)
        if instant < self.clock.instants(wall)[-1]:
            # The clock is about to go back, and will show earlier times again.
            change = self.clock.change_near(wall)
            found = min(found, self._next(self.clock.shows(change) - 1, change - 1))
        return found * 1000

    def last_until(self, at_ms: int) -> int | None:
        instant = at_ms // 1000
        wall = self.clock.shows(instant)
        starts = [instant]
        if instant > self.clock.instants(wall)[0]:
            # The clock has just gone back, and has already shown later times.
            starts.append(self.clock.change_near(wall) - 1)
        return max((found * 1000 for found in map(self._last, starts) if found is not None), default=None)

    def _next(self, wall: int, after: int) -> int:
        while not (instants := self.clock.instants(wall := self.expression.next_after(wall))):
            wall = self.clock.shows(self.clock.change_near(wall)) - 1
        return min(instant for instant in instants if instant > after)

    def _last(self, until: int) -> int | None:
        while (wall := self.expression.last_until(self.clock.shows(until))) is not None:
            if instants := self.clock.instants(wall):
                return max(instant for instant in instants if instant <= until)
            until = self.clock.change_near(wall) - 1
        return None
