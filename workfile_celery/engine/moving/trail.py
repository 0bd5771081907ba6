"""The steps that a run has begun, as a tree. It is read from the journal alone, across any moves."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from workfile_celery.engine import decisions
from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.bindings import binding_of
from workfile_celery.engine.changes import Computed
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Moved, RunCreated
from workfile_celery.engine.state import ROOT, Scope, State, join_path, step_id
from workfile_celery.engine.turns import Turn, begin_turn
from workfile_celery.plan.values import Value


class Origin(NamedTuple):
    """A node of the plan that the run followed at some time. The root has no address."""

    created: RunCreated
    address: str | None = None
    position: int = 0


@dataclass(slots=True)
class Visit:
    """A scope. `address`, `label` and `given` are as it was opened; `name` is its label today."""

    frame: Scope
    address: str
    label: str
    name: str
    given: dict[str, Value]
    owner: Origin
    steps: list["Begun"] = field(default_factory=list)
    ended: decisions.ScopeEnded | None = None


@dataclass(slots=True)
class Begun:
    """A step. `name` is its id today. Its guard passed under `start`, and its value came of `origin`."""

    path: str
    name: str
    start: Origin
    origin: Origin
    started_ms: int
    visits: list[Visit] = field(default_factory=list)
    undo: Visit | None = None
    ended: decisions.StepEnded | None = None
    # Its `value`, in a table, so that whoever reads the journal can leave a large one there.
    table: dict[str, Value] = field(default_factory=dict)
    # Its place among the run's undos, whether it has ever had one, and whether those inside it have run.
    order: int = 0
    undoable: bool = False
    compensated: bool = False
    variable: str | None = None
    # When it subscribed; since when it pauses or listens; and until when it listens.
    subscribed_ms: int = 0
    waiting_ms: int | None = None
    until_ms: int | None = None

    @property
    def value(self) -> Value:
        return self.table.get("value")


class Trail:
    """`on_table` is given each table of values that it keeps, and may unload them."""

    def __init__(
        self,
        turns: Iterable[Turn] = (),
        state: State | None = None,
        on_table: Callable[[dict[str, Value]], None] = lambda _: None,
    ) -> None:
        self._on_table = on_table
        self.state = state or State()
        self.steps: dict[str, Begun] = {}
        self.visits: dict[str, Visit] = {}
        # What the run was created with, as of each plan that it has followed.
        self.versions: list[RunCreated] = []
        # The present names of what states were given under others.
        self.accepts: dict[str, str] = {}
        for turn in turns:
            self.take(turn)

    def take(self, turn: Turn) -> None:
        """Apply the turn to the state, and note what it did."""
        state = self.state
        begin_turn(state, turn.at_ms, turn.input)
        if state.created and (isinstance(turn.input, Moved) or not self.versions):
            self.versions.append(state.created)
        if isinstance(turn.input, Moved):
            self._follow(turn.input)
        for decision in turn.decisions:
            self._note(decision)
            if isinstance(decision, decisions.ScopeOpened):
                self._open(decision)
            else:
                apply_decision(state, decision)

    def present_paths(self) -> dict[str, str]:
        """Return the paths that renamed steps and scopes would have in a new run, by their recorded paths."""
        found = _paths_from(self.steps[ROOT], ROOT) if self.steps else ()
        return {recorded: present for recorded, present in found if recorded != present}

    def _origin(self, path: str) -> Origin:
        created, live = self.state.created, self.state.steps.get(path)
        assert created is not None
        if path == ROOT:
            return Origin(created)
        scope = self.state.scopes[path.rpartition(".")[0]]
        return Origin(created, scope.address, live.index if live else scope.cursor)

    def _step(self, path: str) -> Begun:
        if (step := self.steps.get(path)) is None:
            origin = self._origin(path)
            step = self.steps[path] = Begun(path, step_id(path), origin, origin, self.state.now_ms)
            if path != ROOT:
                self.visits[path.rpartition(".")[0]].steps.append(step)
        return step

    def _note(self, decision: Decision) -> None:
        now_ms = self.state.now_ms
        match decision:
            case decisions.StepStarted(path=path):
                step = self._step(path)
                step.start = step.origin = self._origin(path)
                step.started_ms, step.waiting_ms = now_ms, None
            case decisions.StepFailing(path=path) | decisions.Stopped(path=str(path)):
                self._step(path)
            case decisions.AttemptScheduled() | decisions.ChildStarted() | decisions.Reused():
                step = self._step(decision.path)
                step.origin, step.waiting_ms = self._origin(decision.path), None
            case decisions.Subscribed(path=path):
                self._step(path).subscribed_ms = now_ms
            case decisions.Paused(path=path):
                self._step(path).waiting_ms = now_ms
            case decisions.Listening(path=path, declined=None):
                step = self._step(path)
                step.waiting_ms, step.until_ms = now_ms, decision.until_ms
            case decisions.Compensating(path=path) | decisions.UndosSkipped(path=path):
                self._step(path).compensated = True
            case decisions.ScopeEnded(path=path):
                visit = self.visits[path]
                visit.ended = replace(decision, conclusion=None)
                self._on_table(visit.frame.bindings)
            case decisions.StepEnded(path=path):
                step = self._step(path)
                step.ended, step.table = (
                    replace(decision, value=None),
                    {"value": binding_of(self.state.steps.get(path), decision)},
                )
                self._on_table(step.table)
                step.order, step.undoable = self.state.serial, decision.undoable
                step.variable = decision.assigns
                if decision.binds != "result":
                    step.origin = self._origin(path)

    def _open(self, opened: decisions.ScopeOpened) -> None:
        owner = self._step(opened.step)
        if opened.role == "undo":
            owner = self.steps[self.state.steps[opened.step].doomed[-1].path]
        origin = owner.origin if opened.role == "undo" else self._origin(opened.step)
        apply_decision(self.state, opened)
        frame = self.state.scopes[opened.path]
        visit = Visit(frame, frame.address, frame.label, frame.label, dict(frame.bindings), origin)
        self.visits[opened.path] = visit
        self._on_table(visit.given)
        if opened.role == "undo":
            owner.undo = visit
        else:
            owner.visits.append(visit)
            owner.waiting_ms = None

    def _follow(self, moved: Moved) -> None:
        if moved.renamed or moved.variables:
            for visit in self.visits.values():
                visit.name = moved.renamed.get(visit.address, visit.name)
                for step in visit.steps:
                    step.name = moved.renamed.get(place_of(visit, step), step.name)
                    step.variable = step.variable and moved.variables.get(step.variable, step.variable)
        self.accepts = {old: moved.accepts.get(new, new) for old, new in self.accepts.items()} | moved.accepts
        for scope in moved.scopes:
            # A scope that is revived gets a new frame.
            self.visits[scope.path].frame = self.state.scopes[scope.path]
        for computed in moved.computed:
            self._recompute(computed)
        for undo in moved.undos_added:
            self.steps[undo.path].undoable = True
        for path in moved.undos_dropped:
            self.steps[path].undoable = False
        for wait in moved.waits:
            self.steps[wait.path].until_ms = wait.until_ms

    def _recompute(self, computed: Computed) -> None:
        assert self.state.created is not None
        path, visit = computed.path, self.visits[computed.path.rpartition(".")[0]]
        origin = Origin(self.state.created, visit.frame.address, computed.position)
        ended = decisions.StepEnded(path)
        self.steps[path] = Begun(
            path, step_id(path), origin, origin, 0, ended=ended, table={"value": computed.value}
        )
        *done, active = (step for step in visit.steps if step.name != step_id(path))
        visit.steps = [*done, self.steps[path], active]


def place_of(visit: Visit, step: Begun) -> str:
    """Name a step by where it was written when it began, which all its iterations have in common."""
    return f"{visit.address}/{step_id(step.path)}"


def _paths_from(step: Begun, present: str) -> Iterator[tuple[str, str]]:
    yield step.path, present
    for visit in (*step.visits, *filter(None, [step.undo])):
        rest = visit.frame.path.removeprefix(step.path)
        if visit.name != visit.label:
            rest = rest.replace(visit.label, visit.name, 1)
        yield visit.frame.path, present + rest
        for inner in visit.steps:
            yield from _paths_from(inner, join_path(present + rest, inner.name))
