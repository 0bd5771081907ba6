"""When each run of a test may start, by the rules of store/lua/include/gates.lua."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from workfile_celery.engine.terms import Terms
from workfile_celery.store.codec import Codec
from workfile_celery.store.gate_lines import stride_of
from workfile_celery.store.gates import Gates, ThrottleGate, gates_for
from workfile_celery.testing.agenda import Agenda

# What it seals never leaves this process.
CODEC: Final = Codec("the key of a test, which protects nothing")


def gates_on(workflow: str, terms: Terms, parent: Gates | None = None) -> Gates:
    gates, _ = gates_for(CODEC, workflow, terms)
    return replace(gates, priority=parent.priority) if parent and gates.priority is None else gates


class _Line:
    """Serves each priority in order, and twice as often as the one below it."""

    def __init__(self) -> None:
        self._ranks: dict[int, list[tuple[int, str]]] = {}
        self._distances: dict[int, int] = {}
        self._places: dict[str, tuple[int, int]] = {}

    def join(self, run: str, priority: int, number: int) -> None:
        self._places[run] = priority, number
        bisect.insort(self._ranks.setdefault(priority, []), (number, run))
        self._distances.setdefault(priority, stride_of(priority))

    def leave(self, run: str) -> None:
        priority, number = self._places.pop(run)
        self._ranks[priority].remove((number, run))
        if not self._ranks[priority]:
            del self._ranks[priority], self._distances[priority]

    def next(self) -> str | None:
        chosen = min(
            self._distances, key=lambda priority: (self._distances[priority], -priority), default=None
        )
        return None if chosen is None else self._ranks[chosen][0][1]

    def take_turn(self, run: str) -> None:
        chosen, _ = self._places[run]
        passed = self._distances[chosen]
        self._distances = {priority: distance - passed for priority, distance in self._distances.items()}
        self._distances[chosen] = stride_of(chosen)
        self.leave(run)


class Gatekeeper:
    """A run passes its key, its tenant's limit, its throttle and a slot."""

    def __init__(self, agenda: Agenda, start: Callable[[str], None]) -> None:
        self._agenda = agenda
        self._start = start
        self._numbers = itertools.count()
        # The runs that have not ended, and for those that wait, the gate and the id of its line.
        self._gates: dict[str, Gates] = {}
        self._created: dict[str, int] = {}
        self._at: dict[str, tuple[str, str]] = {}
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)
        self._key_lines: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        # By workflow, its runs and those that have started. By tenant, those that have passed its gate.
        self._in_flight: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._tenant_load: Counter[str] = Counter()
        # By lane, until when each run that has passed the throttle counts.
        self._windows: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def enter(self, run: str, gates: Gates) -> None:
        self._gates[run], self._created[run] = gates, next(self._numbers)
        self._in_flight[gates.workflow_id] += 1
        if gates.key:
            line = self._key_lines[gates.workflow_id, gates.key]
            line.append(run)
            if len(line) > 1:
                self._at[run] = "key", gates.key
                return
        self._pass_key(run)
        self._fill_slots(gates.workflow_id)

    def leave(self, run: str) -> None:
        """Give up the places of a run that has ended, whether or not it ever started."""
        if (gates := self._gates.pop(run, None)) is None:
            return
        gate, line_id = self._at.pop(run, (None, ""))
        self._in_flight[gates.workflow_id] -= 1
        if gate is None:
            self._running[gates.workflow_id] -= 1
        elif gate != "key":
            self._lines[line_id].leave(run)
        if gates.tenant and gate not in ("key", "tenant"):
            self._tenant_load[gates.tenant.key] -= 1
        if gates.throttle and gate:
            self._windows[gates.throttle.lane].pop(run, None)
        if gates.key:
            line = self._key_lines[gates.workflow_id, gates.key]
            line.remove(run)
            if line and gate != "key":
                self._pass_key(line[0])
        if gates.tenant:
            self._open_tenant(gates.tenant.key)
        if gates.throttle and gate:
            self._open_throttle(gates.throttle)
        self._fill_slots(gates.workflow_id)

    def gate_of(self, run: str) -> str | None:
        """Return the gate at which the run waits."""
        return self._at[run][0] if run in self._at else None

    def overlap(self, gates: Gates) -> str | None:
        """Return why `overlap: skip` would drop a run with these gates."""
        if gates.key:
            line = self._key_lines[gates.workflow_id, gates.key]
            return f"Run {line[0]} held its key." if line else None
        return "Another run of the workflow was in flight." if self._in_flight[gates.workflow_id] else None

    def _stand_in(self, line_id: str, run: str, gate: str) -> None:
        gates = self._gates[run]
        number = next(self._numbers) if gates.tenant and gate != "tenant" else self._created[run]
        self._lines[line_id].join(run, gates.priority or 0, number)
        self._at[run] = gate, line_id

    def _pass_key(self, run: str) -> None:
        if tenant := self._gates[run].tenant:
            self._stand_in(tenant.key, run, "tenant")
            self._open_tenant(tenant.key)
        else:
            self._pass_tenant(run)

    def _open_tenant(self, key: str) -> None:
        line = self._lines[key]
        while (run := line.next()) and (tenant := self._gates[run].tenant):
            if self._tenant_load[key] >= tenant.limit:
                return
            line.take_turn(run)
            self._tenant_load[key] += 1
            self._pass_tenant(run)

    def _pass_tenant(self, run: str) -> None:
        gates = self._gates[run]
        if gates.throttle:
            self._stand_in(gates.throttle.lane, run, "throttle")
            self._open_throttle(gates.throttle)
        else:
            self._stand_in(gates.workflow_id, run, "slot")

    def _open_throttle(self, throttle: ThrottleGate) -> None:
        line = self._lines[throttle.lane]
        while (run := line.next()) and self._has_room(self._gates[run].throttle or throttle):
            line.take_turn(run)
            self._windows[throttle.lane][run] = math.inf
            self._stand_in(self._gates[run].workflow_id, run, "slot")

    def _has_room(self, throttle: ThrottleGate) -> bool:
        counted = sum(until_ms > self._agenda.now_ms for until_ms in self._windows[throttle.lane].values())
        return counted < throttle.limit

    def _fill_slots(self, workflow: str) -> None:
        line = self._lines[workflow]
        while (run := line.next()) and self._running[workflow] < (self._gates[run].concurrency or math.inf):
            line.take_turn(run)
            del self._at[run]
            self._running[workflow] += 1
            if throttle := self._gates[run].throttle:
                self._count_start(run, workflow, throttle)
            self._start(run)

    def _count_start(self, run: str, workflow: str, throttle: ThrottleGate) -> None:
        def reopen() -> None:
            self._open_throttle(throttle)
            self._fill_slots(workflow)

        until_ms = self._windows[throttle.lane][run] = self._agenda.now_ms + throttle.per_ms
        self._agenda.add(until_ms, reopen)
