"""What an ended run did, as a tree of its steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workfile_celery.engine import decisions
from workfile_celery.engine.apply_decisions import apply_decision, whole_input
from workfile_celery.engine.bindings import binding_of
from workfile_celery.engine.decisions import Decision, Role, StepEnded
from workfile_celery.engine.inputs import Event, Failure
from workfile_celery.engine.program import Program
from workfile_celery.engine.reuse import events_asked, slot_of
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT, State, Step
from workfile_celery.engine.turns import Turn, begin_turn
from workfile_celery.plan import nodes
from workfile_celery.plan.values import Value


@dataclass(slots=True)
class PastWait:
    """A pause or an event wait that came to its end."""

    slot: str
    asked: Value
    event: Event | None = None


@dataclass(slots=True)
class PastScope:
    path: str
    role: Role
    label: str
    given: tuple[str, ...]
    steps: list["PastStep"] = field(default_factory=list)
    ended: decisions.ScopeEnded | None = None


@dataclass(slots=True)
class PastStep:
    path: str
    node: nodes.Node
    input: Value = None
    # Its action was attempted or its child started, by this run or by one that it reuses.
    worked: bool = False
    child: str | None = None
    value: Value = None
    failure: Failure | None = None
    ended: StepEnded | None = None
    winner: str | None = None
    scopes: list[PastScope] = field(default_factory=list)
    undo: PastScope | None = None
    waits: dict[str, PastWait] = field(default_factory=dict)


class Past:
    def __init__(self, program: Program, turns: Iterable[Turn]) -> None:
        self.program = program
        self.state = State()
        self.steps = {ROOT: PastStep(ROOT, program.workflow.body)}
        self.scopes: dict[str, PastScope] = {}
        self.taken: set[int] = set()
        self._pauses: dict[str, PastWait] = {}
        for turn in turns:
            begin_turn(self.state, turn.at_ms, turn.input)
            for decision in turn.decisions:
                self._note(decision)
                apply_decision(self.state, decision)
        self.run = Run(program, self.state)

    def _step(self, path: str, index: int | None = None) -> PastStep:
        if path not in self.steps:
            scope = self.state.scopes[path.rpartition(".")[0]]
            index = scope.cursor if index is None else index
            self.steps[path] = PastStep(path, self.program.blocks[scope.address][index])
            self.scopes[scope.path].steps.append(self.steps[path])
        return self.steps[path]

    def _note(self, decision: Decision) -> None:
        live = self.state.steps
        match decision:
            case decisions.StepStarted(path=path):
                step = self._step(path, decision.index)
                step.input, step.failure = whole_input(self.state, decision), None
            case decisions.AttemptScheduled(path=path):
                self.steps[path].worked, self.steps[path].failure = True, None
            case decisions.ChildStarted(path=path):
                self.steps[path].worked, self.steps[path].child = True, decision.run
            case decisions.Reused(path=path):
                step = self.steps[path]
                step.worked, step.child, step.failure = True, decision.child, decision.error
                if decision.pause_ms is not None:
                    self._pauses[path] = PastWait(decision.slot, decision.pause_ms)
            case decisions.StepFailing(path=path):
                self._step(path).failure = decision.error
            case decisions.Paused(path=path) if not live[path].attempts:
                slot = slot_of(live[path], self.steps[path].node)
                self._pauses[path] = PastWait(slot, decision.until_ms - self.state.now_ms)
            case decisions.RaceWon(path=path):
                ended = (s for s in self.steps[path].scopes if s.ended and s.ended.status == "succeeded")
                self.steps[path].winner = next(ended).label
            case decisions.ScopeOpened():
                self._open(decision)
            case decisions.ScopeEnded(path=path):
                self.scopes[path].ended = decision
                if decision.goto is not None:
                    self._note_wait(live[self.state.scopes[path].owner])
            case decisions.StepEnded(path=path):
                step = self._step(path)
                step.ended = decision
                if decision.outcome == "succeeded" and path in live:
                    self._note_wait(live[path])
                    if isinstance(step.node, nodes.Action | nodes.Call):
                        step.worked, step.value = True, binding_of(live[path], decision)

    def _open(self, opened: decisions.ScopeOpened) -> None:
        scope = PastScope(opened.path, opened.role, opened.label, tuple(opened.bindings))
        self.scopes[opened.path] = scope
        owner = self.state.steps[opened.step]
        if opened.role == "undo":
            self.steps[owner.doomed[-1].path].undo = scope
            return
        self.steps[opened.step].scopes.append(scope)
        if isinstance(self.steps[opened.step].node, nodes.Repeat):
            self._note_wait(owner)

    def _note_wait(self, live: Step) -> None:
        step, wait = self.steps[live.path], live.wait
        if wait and (wait.received or wait.expired):
            slot = slot_of(live, step.node)
            step.waits[slot] = PastWait(
                slot, events_asked(live), wait.received.event if wait.received else None
            )
            self.taken |= {wait.received.number} - {0} if wait.received else set()
        elif live.rested and (pause := self._pauses.pop(live.path, None)):
            step.waits[pause.slot] = pause
