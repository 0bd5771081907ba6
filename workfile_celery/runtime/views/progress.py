"""A run with its steps, folded from its journal and kept up to date."""

from contextlib import suppress

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.state import Step
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.runtime import views
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.views import (
    RUN_PATH,
    Hold,
    PastMove,
    Resolution,
    RunView,
    StepProgress,
    StepView,
)
from workfile_celery.runtime.views.attempt_waits import AttemptWait, attempt_waits
from workfile_celery.runtime.views.fold import Fold, TurnFold
from workfile_celery.store import progress


class Steps(TurnFold):
    """What the turns alone say of a run's steps."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: dict[str, StepView] = {}
        self._holds: dict[str, Failure] = {}
        self._cancelled_by: str | None = None
        self._suspended_by: str | None = None
        self._resolutions: list[Resolution] = []
        self._moves: list[PastMove] = []

    def describe(self, view: RunView) -> RunView:
        """Fill in the view's steps and holds, and what operators did."""
        view.cancelled_by = self._cancelled_by or view.cancelled_by
        view.suspended_by = self._suspended_by if view.suspended else None
        view.resolutions, view.moves = list(self._resolutions), list(self._moves)
        for path, step in self.state.steps.items():
            if path in self._steps:
                self._steps[path].waits_for = self.waits_for(step)
        view.held = [self._hold(self.state.steps[path]) for path in sorted(self.state.held)]
        if not view.ended_at:
            view.in_doubt = [views.error_value(failure) for failure in self.state.in_doubt.values()]
        view.steps = list(self._steps.values())
        return view

    def waits_for(self, step: Step) -> str | None:
        return _waits_for(step, claimed=False)

    def hear(self, input: inputs.Input, accepted_ms: int) -> None:
        if isinstance(input, inputs.CancelRequested):
            self._cancelled_by = self._cancelled_by or input.by
        elif isinstance(input, inputs.Suspended) and not self.state.suspended:
            self._suspended_by = input.by
        elif isinstance(input, inputs.Moved):
            self._moves.append(
                PastMove(input.version, input.digest, input.by, times.timestamp_at(accepted_ms))
            )
        elif isinstance(input, inputs.Resolved):
            # Of two answers to one hold, the engine takes only the first.
            step = self.state.steps.get(input.path)
            if step and step.held and step.hold == input.hold:
                at = times.timestamp_at(accepted_ms)
                self._resolutions.append(Resolution(input.path or RUN_PATH, input.how, input.by, at))

    def note(self, decision: Decision, at_ms: int) -> None:
        match decision:
            case (
                decisions.StepStarted()
                | decisions.StepFailing()
                | decisions.StepEnded()
                | decisions.Stopped()
            ):
                if not decision.path:
                    return
                at = times.timestamp_at(at_ms)
                step = self._steps.setdefault(decision.path, StepView(decision.path, started_at=at))
                if isinstance(decision, decisions.StepStarted):
                    step.action, step.outcome, step.error = decision.action, None, None
                elif isinstance(decision, decisions.StepFailing):
                    step.outcome, step.error = None, views.error_value(decision.error)
                else:
                    step.outcome = getattr(decision, "outcome", "succeeded")
                    step.ended_at, step.waits_for = at, None
                    step.progress = step.checkpoint_at = None
                    step.error = None if step.outcome == "succeeded" else step.error
            case decisions.AttemptScheduled():
                step = self._steps[decision.path]
                step.attempts += decision.reason != "withdrawn"
                step.outcome = step.error = None
            case decisions.StepHeld():
                self._holds[decision.path] = decision.error
                if decision.path:
                    step = self._steps[decision.path]
                    step.outcome = None if decision.reason == "changed" else decision.reason
                    step.error = views.error_value(decision.error)
            case decisions.Reused() if decision.path == decision.slot:
                step = self._steps[decision.path]
                step.reused, step.child, step.error = True, decision.child, views.error_value(decision.error)
            case decisions.ChildStarted():
                step = self._steps[decision.path]
                step.child, step.error = decision.run, None

    def _hold(self, step: Step) -> Hold:
        if step.held is None:
            assert step.child is not None
            return Hold(step.path, "child", f"Its child run {step.child.run} is held.")
        error = views.error_value(step.failure or self._holds[step.path])
        message = f"{error['code']}: {error['message']}"
        if step.path and (saved_at := self._steps[step.path].checkpoint_at):
            message += f" If it is retried, it goes on from its checkpoint of {saved_at}."
        return Hold(step.path or RUN_PATH, step.held, message, error["code"], step.hold)


class Progress(Fold, Steps):
    def __init__(self, runtime: Runtime, run: str) -> None:
        super().__init__(runtime.store, run)
        self._runtime = runtime
        self._claimed: set[str] = set()
        self.attempt_waits: dict[str, AttemptWait] = {}

    def refresh(self) -> RunView:
        # The summary first, so that a run is never shown as ended without its last steps.
        view = RunView(**vars(views.summary(self._runtime.store, self.run)))
        self.read()
        waiting, created = self.waiting, self.created
        view.describe_start(created)
        cancellers = (input.by for input in waiting if isinstance(input, inputs.CancelRequested))
        view.cancelled_by = None if view.ended_at else next(cancellers, None)
        with suppress(WorkfileError):
            workflow = self._runtime.programs.of(created).workflow
            view.owner, view.version = workflow.owner, workflow.version
        self._claimed = {input.path for input in waiting if isinstance(input, inputs.AttemptClaimed)}
        self.attempt_waits = attempt_waits(self._runtime.store, self.run, self.state.steps.values())
        self._read_progress()
        return self.describe(view)

    def _read_progress(self) -> None:
        attempted = [path for path, step in self.state.steps.items() if step.attempts]
        stored = progress.read(self._runtime.store, self.run) if attempted else progress.Stored({}, {})
        for path in attempted:
            step, report, saved_ms = self._steps[path], stored.reports.get(path), stored.saved_ms.get(path)
            step.progress = StepProgress.of(*report) if report else None
            step.checkpoint_at = times.timestamp_at(saved_ms) if saved_ms else None

    @property
    def is_undecided(self) -> bool:
        """Whether the run has something that no decider has dealt with yet."""
        return self.history.more or not all(
            isinstance(input, inputs.AttemptClaimed) for input in self.waiting
        )

    def waits_for(self, step: Step) -> str | None:
        if wait := self.attempt_waits.get(step.path):
            return wait.subject
        return _waits_for(step, step.path in self._claimed)


def _waits_for(step: Step, claimed: bool) -> str | None:
    if step.held:
        return "an operator"
    if step.pause_ms is not None and not step.rested:
        return f"the time {times.timestamp_at(step.pause_ms)}"
    if step.wait and step.wait.open is not None:
        return "the event " + " or ".join(sorted({f.event_name for f in step.wait.filters.values()}))
    if step.child and not step.child.ended:
        return f"the run {step.child.run}"
    if step.attempts and step.attempts.outcome is None and not step.failure:
        return "its result" if claimed or step.attempts.claimed else "a worker"
    return None
