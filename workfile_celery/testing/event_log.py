"""The events of a test, and the waits that take them, by the rules of store/lua/include/waits.lua."""

from collections import defaultdict
from itertools import chain

from workfile_celery.engine.decisions import Filter
from workfile_celery.engine.effects import Listen
from workfile_celery.engine.inputs import Event, EventReceived
from workfile_celery.plan.values import equal, member_at, reveal


class EventLog:
    def __init__(self) -> None:
        self._events: list[tuple[int, Event]] = []
        # By number, the run and the path of the one wait that a link's event is for.
        self._pins: dict[int, tuple[str, str]] = {}
        self._takers: defaultdict[tuple[str, int], set[str]] = defaultdict(set)

    def publish(self, at_ms: int, event: Event, pin: tuple[str, str] | None = None) -> None:
        self._events.append((at_ms, event))
        if pin:
            self._pins[len(self._events)] = pin

    def has_pinned(self, run: str, path: str) -> bool:
        return (run, path) in self._pins.values()

    def release(self, run: str, number: int, path: str) -> None:
        self._takers[run, number].discard(path)

    def floor(self, listen: Listen) -> int:
        """The last event that is too old for a fresh filter of a wait that begins to listen now."""
        return listen.after or len(self._events)

    def take(self, run: str, listen: Listen, floor: int) -> EventReceived | None:
        """The oldest match that the run has not taken."""
        for number in chain(listen.again, range((listen.after or 0) + 1, len(self._events) + 1)):
            if self._pins.get(number) not in (None, (run, listen.path)):
                continue
            at_ms, event = self._events[number - 1]
            filters = (wanted for wanted in listen.filters if number > floor or not wanted.fresh)
            is_untaken = all(map(listen.shares_with, self._takers.get((run, number), ())))
            if is_untaken and any(_wants(wanted, at_ms, event) for wanted in filters):
                self._takers[run, number].add(listen.path)
                return EventReceived(listen.path, listen.wait, number, event, listen.until_ms)
        return None


def _wants(wanted: Filter, at_ms: int, event: Event) -> bool:
    return (
        (wanted.any_name or event.name == wanted.event_name)
        and at_ms >= wanted.since_ms
        and all(equal(member_at(event.payload, path), reveal(value)) for path, value in wanted.match.items())
    )
