"""What a test sees of its runs: steps, calls, and a trace in time."""

import functools
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from workfile_celery.engine import decisions
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Event
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import join_path, step_id
from workfile_celery.plan import nodes
from workfile_celery.plan.values import Value
from workfile_celery.runtime.scrubbing import Scrubber
from workfile_celery.testing.outline import Place, Selector, Shape, is_made_up, key_of, shown
from workfile_celery.testing.spans import span_text


@dataclass
class SeenStep:
    path: str
    action: str | None = None
    outcome: str = "unfinished"
    value: Value = None


@dataclass(frozen=True)
class SeenCall:
    """One attempt of an action, or one call of a workflow, which has no `action`."""

    path: str
    action: str | None
    arguments: Value


class SentTask(NamedTuple):
    """A Celery task that real code sent, and that went no further."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Progress(NamedTuple):
    done: float | None
    total: float | None
    message: str | None


@dataclass
class Kept:
    """What a real step last reported and last saved, and when."""

    attempt: int = 0
    progress: Progress | None = None
    progress_ms: int | None = None
    checkpoint: Value = None
    checkpoint_ms: int | None = None


@dataclass(frozen=True)
class Raised:
    """The exception of a real attempt."""

    path: str
    attempt: int
    error: BaseException
    scrubber: Scrubber

    def text(self) -> str:
        """Return its traceback, from the first frame that is not ours and without secrets."""
        frames = self.error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("workfile_celery."):
            frames = frames.tb_next
        trace = self.scrubber.text("".join(traceback.format_exception(type(self.error), self.error, frames)))
        return f"Attempt {self.attempt} of {shown(self.path)} raised:\n{trace}"


Seen = TypeVar("Seen", SeenStep, SeenCall)


def picker(seen: Iterable[Seen]) -> Callable[[Selector], list[Seen]]:
    """Gives those that a selector picks, in their order."""
    everything = list(seen)

    @functools.cache
    def by_key(shape: Shape) -> dict[str | None, list[Seen]]:
        found = defaultdict(list)
        for each in everything:
            found[key_of(shape, each.path, each.action)].append(each)
        return found

    return lambda selector: by_key(selector.shape).get(selector.key, [])


@dataclass
class Record:
    """Paths are those of the run under test. A child run's are below the step that called it."""

    steps: dict[str, SeenStep] = field(default_factory=dict)
    calls: list[SeenCall] = field(default_factory=list)
    reached: set[Place] = field(default_factory=set)
    trace: list[tuple[int, str]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    tasks: list[SentTask] = field(default_factory=list)
    raised: list[Raised] = field(default_factory=list)
    kept: dict[str, Kept] = field(default_factory=dict)
    _states: set[str] = field(default_factory=set)

    def note(self, at_ms: int, path: str, text: str) -> None:
        self.trace.append((at_ms, f"{shown(path)}: {text}" if shown(path) else text))

    def lines(self, start_ms: int) -> tuple[str, ...]:
        """Return the trace, with each time counted from the start."""
        return tuple(f"{span_text(at_ms - start_ms):>10}  {text}" for at_ms, text in self.trace)

    def observe(self, run: Run, digest: str, prefix: str, decision: Decision) -> None:
        """Call it once the decision is applied."""
        path = getattr(decision, "path", None)
        if not path:
            return
        whole = join_path(prefix, path)
        match decision:
            case decisions.ScopeOpened(role="body"):
                owner = run.node(run.state.steps[decision.step])
                if isinstance(owner, nodes.Machine):
                    self.reached.add((digest, run.state.scopes[path].address, ""))
                    if not is_made_up(path):
                        self.steps[whole] = SeenStep(whole)
                        self._states.add(whole)
                        self.note(run.state.now_ms, whole, "entered")
            case decisions.ScopeEnded() if whole in self._states:
                self.steps[whole].outcome = decision.status
            case (
                decisions.StepStarted()
                | decisions.StepFailing()
                | decisions.StepHeld()
                | decisions.StepEnded()
                | decisions.Stopped()
                | decisions.AttemptScheduled()
            ):
                self._observe_step(run, digest, path, whole, decision)

    def _observe_step(self, run: Run, digest: str, path: str, whole: str, decision: Decision) -> None:
        name, scope = step_id(path), run.state.scopes.get(path.rpartition(".")[0])
        is_skipped = isinstance(decision, decisions.StepEnded) and decision.outcome == "skipped"
        if scope and not is_skipped:
            self.reached.add((digest, scope.address, name))
        if is_made_up(path):
            return
        step = self.steps.setdefault(whole, SeenStep(whole))
        match decision:
            case decisions.StepStarted():
                step.action, step.outcome = decision.action, "unfinished"
            case decisions.StepHeld():
                step.outcome = "held"
                self.note(run.state.now_ms, whole, f"held ({decision.error.code})")
            case decisions.StepEnded():
                step.outcome, step.value = decision.outcome, scope.bindings.get(name) if scope else None
                cause = f" ({decision.error.code})" if decision.error else ""
                self.note(run.state.now_ms, whole, decision.outcome + cause)
            case decisions.Stopped():
                step.outcome = "succeeded"
                self.note(run.state.now_ms, whole, "stopped the run")
            case _:
                step.outcome = "unfinished"
