"""A run's journal, told as this API's steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.bindings import binding_of
from workfile_celery.engine.decisions import Decision
from workfile_celery.formats.notifications.naming import step_of
from workfile_celery.plan.values import Value, conceal
from workfile_celery.plan.workflow import Plan
from workfile_celery.runtime.views.fold import Fold
from workfile_celery.runtime.views.history import History
from workfile_celery.store.store import Store

# A digest step hands its item on, and whatever sends the digest does so later.
_OUTCOMES: Final = {"delay": "delayed", "digest": "delayed", "branch": "branched", "noop": "noop"}


@dataclass
class Visit:
    """`attempt_id` counts a step's visits from 1. Quiet hours end one visit and begin the next."""

    step_id: str
    kind: str
    attempt_id: int
    started_ms: int
    status: str = "running"
    outcome: str | None = None
    output: Value = None
    next_step_id: str | None = None
    next_scheduled_ms: int | None = None
    completed_ms: int | None = None

    def end(self, status: str, outcome: str, at_ms: int) -> None:
        if self.completed_ms is None:
            self.status, self.outcome, self.completed_ms = status, outcome, at_ms


class Timeline(Fold):
    def __init__(self, store: Store, run: str, plan_of: Callable[[str], Plan]) -> None:
        super().__init__(store, run)
        self.visits: list[Visit] = []
        self._plan_of = plan_of
        self._visited: dict[str, int] = {}
        self._is_withdrawn = self._is_quiet = False
        self._hold: inputs.Failure | None = None
        self.read()
        self.is_cancelling = self.state.cancelled or any(
            isinstance(e, inputs.CancelRequested) for e in self.waiting
        )

    def hear(self, input: inputs.Input, accepted_ms: int) -> None:
        if isinstance(input, inputs.AttemptOutcome):
            self._is_withdrawn = isinstance(input, inputs.AttemptWithdrawn)

    @property
    def failure_reason(self) -> str | None:
        """A `cancel` step's reason, or the error that failed the run or holds it."""
        state = self.state
        if state.stop and state.stop.reason:
            return str(conceal(state.stop.reason))
        error = state.ended.error if state.ended else self._hold if state.held else None
        return f"{error.code}: {conceal(error.message)}" if error else None

    def note(self, decision: Decision, at_ms: int) -> None:
        if isinstance(decision, decisions.ScopeOpened) and decision.step == "" and decision.role == "body":
            # The plan of that moment, since a move may rename the step later.
            step_id, kind, _ = step_of(self._plan_of(self.created.digest), decision.path)
            if self.visits:
                self.visits[-1].next_step_id = step_id
            self._begin(Visit(step_id, kind, 0, at_ms))
        elif self.visits:
            self._continue(self.visits[-1], decision, at_ms)

    def _begin(self, visit: Visit) -> None:
        self._visited[visit.step_id] = visit.attempt_id = self._visited.get(visit.step_id, 0) + 1
        self._is_withdrawn = self._is_quiet = False
        self.visits.append(visit)

    def _continue(self, visit: Visit, decision: Decision, at_ms: int) -> None:
        match decision:
            case decisions.Paused(until_ms=until_ms) | decisions.Listening(until_ms=until_ms):
                visit.status, visit.next_scheduled_ms = "waiting", until_ms
                if self._is_withdrawn and visit.kind == "send":
                    visit.outcome, self._is_quiet = "delayed", True
            case decisions.AttemptScheduled() if self._is_quiet:
                visit.end("completed", "delayed", at_ms)
                visit.next_step_id = visit.step_id
                self._begin(Visit(visit.step_id, visit.kind, 0, at_ms))
            case decisions.AttemptScheduled():
                visit.status, visit.next_scheduled_ms = "running", None
            case decisions.StepHeld():
                visit.status, self._hold = "waiting", decision.error
            case decisions.StepEnded() if decision.path.partition(".")[2] == visit.kind:
                self._end(visit, decision, at_ms)
            case decisions.Stopped() if visit.kind == "cancel":
                visit.output = conceal(decision.result)
                visit.end("completed", "cancelled", at_ms)
            case decisions.RunEnded(status="failed" | "cancelled" as status):
                visit.end(status, status, at_ms)

    def _end(self, visit: Visit, ended: decisions.StepEnded, at_ms: int) -> None:
        if ended.outcome in ("failed", "unknown", "cancelled"):
            status = "cancelled" if ended.outcome == "cancelled" else "failed"
            visit.end(status, status, at_ms)
            return
        if ended.outcome == "simulated":
            visit.end("completed", "noop", at_ms)
            return
        visit.output = conceal(binding_of(self.state.steps.get(ended.path), ended))
        visit.end("completed", _OUTCOMES.get(visit.kind) or _outcome_of(visit.kind, visit.output), at_ms)


def _outcome_of(kind: str, output: Any) -> str:
    status = output.get("status") if isinstance(output, dict) else None
    if kind == "send":
        return "suppressed" if status == "suppressed" else "sent"
    return "timed_out" if status == "timed_out" else "event_received"


def trigger_data_of(store: Store, run: str) -> Value:
    created = History(store, run).first_input()
    return created and created.inputs
