"""What one step was given, tried and gave back. It is read from the journal on demand, as it may be large."""

from dataclasses import dataclass, field

from msgspec import UNSET

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.bindings import binding_of
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import begin_turn
from workfile_celery.plan.values import Value
from workfile_celery.runtime.history import History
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
class Story:
    """Secrets in `input` and `result` are withheld, since a `History` never decrypts."""

    input: Value = UNSET
    result: Value = UNSET
    attempts: dict[int, Attempt] = field(default_factory=dict)


class StoryReader:
    """Each call to `read` takes what the journal has gained, up to the step's end."""

    def __init__(self, store: Store, run: str, path: str) -> None:
        self._history = History(store, run)
        self._run, self.path = run, path
        self._state: State | None = State()
        self._story = Story()

    def read(self) -> Story:
        if (state := self._state) is None:
            return self._story
        for turn, accepted_ms in self._history.read():
            if getattr(turn.input, "path", None) == self.path:
                self._hear(turn.input, accepted_ms)
            begin_turn(state, turn.at_ms, turn.input)
            for decision in turn.decisions:
                if getattr(decision, "path", None) == self.path:
                    self._note(state, decision, turn.at_ms)
                    if self._state is None:
                        return self._story
                apply_decision(state, decision)
        for accepted in self._history.waiting:
            if isinstance(accepted.input, inputs.AttemptClaimed) and accepted.input.path == self.path:
                self._hear(accepted.input, accepted.at_ms)
        return self._story

    def _note(self, state: State, decision: decisions.Decision, at_ms: int) -> None:
        story = self._story
        match decision:
            case decisions.StepStarted() if decision.input is not None:
                story.input = decision.input
            case decisions.AttemptScheduled(attempt=number):
                task = task_id(self._run, self.path, number)
                story.attempts[number] = Attempt(number, decision.reason, task, at_ms)
            case decisions.AttemptOverdue() if attempt := story.attempts.get(decision.attempt):
                attempt.status, attempt.ended_ms, attempt.problem = "unknown", at_ms, "A deadline passed."
            case decisions.StepEnded():
                if decision.binds != "nothing" and decision.outcome != "skipped":
                    story.result = binding_of(state.steps.get(self.path), decision)
                for attempt in story.attempts.values():
                    if attempt.ended_ms is None:
                        attempt.status, attempt.ended_ms = "cancelled", at_ms
                self._state = None
            case decisions.Stopped():
                story.result, self._state = decision.result, None

    def _hear(self, entry: inputs.Input | None, at_ms: int) -> None:
        if attempt := self._story.attempts.get(getattr(entry, "attempt", 0)):
            _update(attempt, entry, at_ms)


def _update(attempt: Attempt, entry: inputs.Input | None, at_ms: int) -> None:
    match entry:
        case inputs.AttemptClaimed():
            attempt.worker, attempt.claimed_ms = entry.worker, at_ms
            if attempt.ended_ms is None:
                attempt.status = "running"
            return
        case inputs.AttemptSucceeded():
            attempt.status, attempt.problem = "succeeded", None
        case inputs.AttemptFailed():
            attempt.status, attempt.problem = "failed", f"{entry.code}: {entry.message}"
        case inputs.AttemptUnknown() if attempt.ended_ms is None:
            attempt.status, attempt.problem = "unknown", entry.message or f"No result came ({entry.cause})."
        case inputs.AttemptWithdrawn():
            attempt.status, attempt.problem = "cancelled", "It was withdrawn before the action was called."
        case _:
            return
    attempt.ended_ms = at_ms
