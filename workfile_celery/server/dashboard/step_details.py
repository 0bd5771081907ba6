"""What one step was given, tried and gave back. It is read from the journal on demand, as it may be large."""

from dataclasses import dataclass, field

from msgspec import UNSET

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.bindings import binding_of
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import Value
from workfile_celery.runtime.views.fold import Fold
from workfile_celery.store.messages import task_id
from workfile_celery.store.store import Store


@dataclass
class Attempt:
    number: int
    reason: str
    task: str
    scheduled_ms: int
    status: str = "queued"
    worker: str | None = None
    claimed_ms: int | None = None
    ended_ms: int | None = None
    problem: str | None = None


@dataclass
class StepDetails:
    """Secrets in `input` and `result` are withheld, since a `History` never decrypts."""

    input: Value = UNSET
    result: Value = UNSET
    attempts: dict[int, Attempt] = field(default_factory=dict)


class StepDetailsReader(Fold):
    def __init__(self, store: Store, run: str, path: str) -> None:
        super().__init__(store, run)
        self.path = path
        self._details = StepDetails()

    def refresh(self) -> StepDetails:
        """Take what the journal has gained, up to the step's end."""
        self.read()
        for accepted in self.history.waiting:
            if isinstance(accepted.input, inputs.AttemptClaimed) and not self.is_complete:
                self.hear(accepted.input, accepted.at_ms)
        return self._details

    def note(self, decision: decisions.Decision, at_ms: int) -> None:
        if self.is_complete or getattr(decision, "path", None) != self.path:
            return
        details = self._details
        match decision:
            case decisions.StepStarted() if decision.input is not None:
                details.input = decision.input
            case decisions.AttemptScheduled(attempt=number):
                task = task_id(self.run, self.path, number)
                details.attempts[number] = Attempt(number, decision.reason, task, at_ms)
            case decisions.AttemptOverdue() if attempt := details.attempts.get(decision.attempt):
                attempt.status, attempt.ended_ms, attempt.problem = "unknown", at_ms, "A deadline passed."
            case decisions.StepEnded():
                if decision.binds != "nothing" and decision.outcome != "skipped":
                    details.result = loaded(binding_of(self.state.steps.get(self.path), decision))
                for attempt in details.attempts.values():
                    if attempt.ended_ms is None:
                        attempt.status, attempt.ended_ms = "cancelled", at_ms
                self.is_complete = True
            case decisions.Stopped():
                details.result, self.is_complete = decision.result, True

    def hear(self, input: inputs.Input, accepted_ms: int) -> None:
        attempt = self._details.attempts.get(getattr(input, "attempt", 0))
        if attempt and getattr(input, "path", None) == self.path:
            _update(attempt, input, accepted_ms)


def _update(attempt: Attempt, input: inputs.Input | None, at_ms: int) -> None:
    match input:
        case inputs.AttemptClaimed():
            attempt.worker, attempt.claimed_ms = input.worker, at_ms
            if attempt.ended_ms is None:
                attempt.status = "running"
            return
        case inputs.AttemptSucceeded():
            attempt.status, attempt.problem = "succeeded", None
        case inputs.AttemptFailed():
            attempt.status, attempt.problem = "failed", f"{input.code}: {input.message}"
        case inputs.AttemptUnknown() if attempt.ended_ms is None:
            attempt.status, attempt.problem = "unknown", input.message or f"No result came ({input.cause})."
            if input.by:
                attempt.problem = f"It was abandoned by {input.by}."
        case inputs.AttemptWithdrawn():
            attempt.status, attempt.problem = "cancelled", "It was withdrawn before the action was called."
        case _:
            return
    attempt.ended_ms = at_ms
