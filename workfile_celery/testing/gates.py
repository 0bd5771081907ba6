"""When each run of a test may start, by the rules of store/lua/include/gates.lua."""

import math
from collections import defaultdict
from collections.abc import Callable

from workfile_celery.store.gates import Gates, ThrottleGate
from workfile_celery.testing.agenda import Agenda


class Gatekeeper:
    """A run passes its key, its throttle and a slot, each in the order of creation."""

    def __init__(self, agenda: Agenda, start: Callable[[str], None]) -> None:
        self._agenda = agenda
        self._start = start
        self._gates: dict[str, Gates] = {}
        # By workflow, the runs that have not ended. Each waiting one is given with the gate that it is at.
        self._waiting: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._running: defaultdict[str, set[str]] = defaultdict(set)
        self._with_other_gates: set[str] = set()
        self._key_lines: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        # By lane, until when each run that has passed the throttle counts.
        self._windows: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def enter(self, run: str, gates: Gates) -> None:
        self._gates[run] = gates
        if gates.key or gates.throttle:
            self._with_other_gates.add(gates.workflow_id)
        self._waiting[gates.workflow_id][run] = (
            "key" if gates.key else "throttle" if gates.throttle else "slot"
        )
        if gates.key:
            self._key_lines[gates.workflow_id, gates.key].append(run)
        self._open(gates.workflow_id)

    def leave(self, run: str) -> None:
        """Give up the places of a run that has ended, whether or not it ever started."""
        if (gates := self._gates.pop(run, None)) is None:
            return
        self._running[gates.workflow_id].discard(run)
        if self._waiting[gates.workflow_id].pop(run, None) and gates.throttle:
            self._windows[gates.throttle.lane].pop(run, None)
        if gates.key:
            self._key_lines[gates.workflow_id, gates.key].remove(run)
        self._open(gates.workflow_id)

    def gate_of(self, run: str) -> str | None:
        """Return the gate at which the run waits."""
        gates = self._gates.get(run)
        return self._waiting[gates.workflow_id].get(run) if gates else None

    def overlap(self, gates: Gates) -> str | None:
        """Return why `overlap: skip` would drop a run with these gates."""
        if gates.key:
            line = self._key_lines[gates.workflow_id, gates.key]
            return f"Run {line[0]} held its key." if line else None
        is_busy = self._running[gates.workflow_id] or self._waiting[gates.workflow_id]
        return "Another run of the workflow was in flight." if is_busy else None

    def _open(self, workflow: str) -> None:
        waiting, running = self._waiting[workflow], self._running[workflow]
        slots_are_taken, admitted = False, list[str]()
        for run, gate in waiting.items():
            gates = self._gates[run]
            if gate == "key" and self._key_lines[workflow, gates.key or ""][0] == run:
                gate = "throttle" if gates.throttle else "slot"
            if gate == "throttle" and gates.throttle and self._has_room(gates.throttle):
                gate, self._windows[gates.throttle.lane][run] = "slot", math.inf
            waiting[run] = gate
            if gate != "slot":
                continue
            slots_are_taken |= len(running) + len(admitted) >= (gates.concurrency or math.inf)
            if not slots_are_taken:
                admitted.append(run)
            elif workflow not in self._with_other_gates:
                break
        for run in admitted:
            self._let_in(run, self._gates[run])

    def _has_room(self, throttle: ThrottleGate) -> bool:
        counted = sum(until_ms > self._agenda.now_ms for until_ms in self._windows[throttle.lane].values())
        return counted < throttle.limit

    def _let_in(self, run: str, gates: Gates) -> None:
        del self._waiting[gates.workflow_id][run]
        self._running[gates.workflow_id].add(run)
        if gates.throttle:
            until_ms = self._windows[gates.throttle.lane][run] = self._agenda.now_ms + gates.throttle.per_ms
            self._agenda.add(until_ms, lambda: self._open(gates.workflow_id))
        self._start(run)
