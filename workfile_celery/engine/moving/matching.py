"""Finding each step that has begun in the new plan, and the run's position there."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from workfile_celery.engine.changes import NewUndo
from workfile_celery.engine.moving.reads import Reads, Wanted, reads_of
from workfile_celery.engine.moving.target import Refusal, Target
from workfile_celery.engine.moving.trail import Begun, Trail, Visit, place_of
from workfile_celery.engine.nodes.base import tolerates_failures
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT, Scope, Step, address_of, join_path, step_id
from workfile_celery.plan import nodes
from workfile_celery.plan.names import is_generated

_GONE: Final = "It has begun, and the new version does not have it here. If it was renamed, give --rename."


@dataclass(slots=True)
class PlacedScope:
    """A scope, with its step list in the new plan. It is `kept` if anything may yet be evaluated in it."""

    visit: Visit
    label: str
    address: str
    # Its frame, if the state still has that.
    frame: Scope | None
    steps: list["PlacedStep"] = field(default_factory=list)
    cursor: int = 0
    # The steps behind the position that have not run, and will not.
    passed: list[nodes.Node] = field(default_factory=list)
    # By position, the generated steps that prepare the step under way, and are to be computed again.
    anew: dict[int, nodes.Compute] = field(default_factory=dict)
    kept: bool = False
    reads: Reads = field(default_factory=dict)
    # What is read of it once it has ended, as a part of its step's value.
    wanted: "Wanted | None" = None

    @property
    def is_running(self) -> bool:
        return self.visit.ended is None


@dataclass(slots=True)
class PlacedStep:
    begun: Begun
    node: nodes.Node
    position: int
    frame: Step | None
    scopes: list[PlacedScope] = field(default_factory=list)
    undo: PlacedScope | None = None
    awaits_undo: bool = False
    kept: bool = False
    wanted: "Wanted | None" = None
    # What is read of each item of a loop.
    item_wanted: "Wanted | None" = None

    @property
    def bodies(self) -> list[PlacedScope]:
        return [scope for scope in self.scopes if scope.visit.frame.role == "body"]


class _Holder(NamedTuple):
    """The frame that has the undos of what has finished inside it."""

    path: str
    is_scope: bool


class Matching:
    """`root` is the trail's tree, laid over the new plan. The other attributes are parts of the move."""

    def __init__(self, trail: Trail, old: Run, target: Target) -> None:
        self._trail, self._old, self._target = trail, old, target
        state = trail.state
        self._awaited = {undo.path for scope in state.scopes.values() for undo in scope.undos}
        self._awaited |= {undo.path for step in state.steps.values() for undo in (*step.undos, *step.doomed)}
        self.renamed: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        self.undos_added: list[NewUndo] = []
        self.undos_dropped: list[str] = []
        self.root = self._step(trail.steps[ROOT], target.program.workflow.body, 0, "", None)

    def _step(
        self, begun: Begun, node: nodes.Node, position: int, outer: str, holder: _Holder | None
    ) -> PlacedStep:
        frame = self._trail.state.steps.get(begun.path)
        placed = PlacedStep(begun, node, position, frame)
        was = self._target.node_at(begun.origin)
        if type(was) is not type(node) and not _was_skipped(begun):
            raise Refusal(
                begun.path, "It has begun, and the new version has another kind of step by its name."
            )
        if isinstance(node, nodes.Assign) and begun.variable not in (None, node.name):
            self.variables[str(begun.variable)] = node.name
        self._place_undo(placed, was, holder)
        if frame:
            holder = _Holder(begun.path, False)
            self._check_construct(frame, node)
        if begun.compensated or (begun.ended and (begun.ended.drops_undos or node.recovery == "none")):
            holder = None
        blocks, visited = dict(nodes.blocks(node)), {visit.name for visit in begun.visits}
        for visit in begun.visits:
            if (label := self._label(begun, visit, node, blocks, visited)) is not None:
                placed.scopes.append(self._scope(visit, label, address_of(outer, node.id, label), holder))
        if begun.undo:
            placed.undo = self._scope(begun.undo, "(undo)", address_of(outer, node.id, "(undo)"), None)
        inner = (*placed.scopes, *filter(None, [placed.undo]))
        placed.kept = bool(frame) or placed.awaits_undo or any(scope.kept for scope in inner)
        return placed

    def _place_undo(self, placed: PlacedStep, was: nodes.Node, holder: _Holder | None) -> None:
        begun, node = placed.begun, placed.node
        if not (isinstance(node, nodes.Action) and begun.ended and begun.ended.outcome == "succeeded"):
            return
        if begun.path in self._awaited:
            placed.awaits_undo = bool(node.undo)
            self.undos_dropped += [] if node.undo else [begun.path]
        elif node.undo and holder and not begun.undoable:
            placed.awaits_undo = True
            self.undos_added.append(NewUndo(begun.order, begun.path, *holder))
        assert isinstance(was, nodes.Action)
        if placed.awaits_undo and (was.action, was.connection) != (node.action, node.connection):
            raise Refusal(
                begun.path, "It ran with another action or connection, which its undo would not reverse."
            )

    def _check_construct(self, frame: Step, node: nodes.Node) -> None:
        """Refuse a change to the rules of a construct that has already acted on them."""
        was, problem = self._old.node(frame), None
        if frame.failed and tolerates_failures(was) and not tolerates_failures(node):
            problem = "A part of it has failed, which the new version does not allow."
        elif isinstance(node, nodes.Repeat) and frame.entered.get("", 0) > node.max:
            problem = "It has begun more passes than its new `max`."
        elif isinstance(node, nodes.Parallel) and isinstance(was, nodes.Parallel) and frame.entered:
            if (was.mode, was.shares_events) != (node.mode, node.shares_events):
                problem = "Its branches have begun under another `mode`."
            elif node.mode == "race" and frame.succeeded and len(node.branches) > len(was.branches):
                problem = "Its race is won, and the new version adds a branch."
        elif isinstance(node, nodes.Agent) and isinstance(was, nodes.Agent):
            if (was.turn, was.tools, was.output) != (node.turn, node.tools, node.output):
                problem = "Its conversation has begun with another model, other tools or another `output`."
        elif isinstance(node, nodes.Machine) and isinstance(was, nodes.Machine):
            if len(frame.entered) > 1 and _renumbers_filters(was, node):
                problem = "It has heard some of its events, and the new version has them in another order."
        elif isinstance(node, nodes.Loop) and isinstance(was, nodes.Loop):
            problem = None if bool(was.items) == bool(node.items) else "It has begun as another kind of loop."
        if problem:
            raise Refusal(frame.path, problem)

    def _label(
        self, begun: Begun, visit: Visit, node: nodes.Node, blocks: dict[str, nodes.Steps], visited: set[str]
    ) -> str | None:
        """Return the label of the scope's step list in the new node, or None if it has gone and may."""
        if visit.frame.role == "body" and isinstance(node, nodes.Parallel | nodes.Machine):
            label = self._new_name(visit.name, blocks, visited)
            if label != visit.name:
                self.renamed[visit.address] = label
        elif visit.frame.role == "catch" or (
            visit.frame.role == "body" and isinstance(node, nodes.Choose | nodes.Route)
        ):
            label = self._alternative(visit, node, blocks)
        else:
            label = visit.label
        if label in blocks:
            return label
        steps = [step for step in visit.steps if not self._may_go(step)]
        if visit.ended and not steps and (begun.ended or isinstance(node, nodes.Machine)):
            return None
        raise Refusal(steps[0].path if steps and visit.frame.path == begun.path else visit.frame.path, _GONE)

    def _alternative(self, visit: Visit, node: nodes.Node, blocks: dict[str, nodes.Steps]) -> str:
        """Find an arm, a case or a handler, which are known by their place, among others that may be new."""
        was = self._target.node_at(visit.owner)
        names = [step.name for step in visit.steps if not self._may_go(step)]
        tests, test = _tests(node, visit.frame.role), _tests(was, visit.frame.role).get(visit.label)
        ids = {label: {step.id for step in blocks[label]} for label in tests}
        fitting = [
            label for label in tests if all(self._new_name(n, ids[label], names) in ids[label] for n in names)
        ]
        alike = [label for label in fitting if tests[label] == test]
        if len(alike or fitting) == 1:
            return (alike or fitting)[0]
        if fitting and not alike and len(tests) != len(_tests(was, visit.frame.role)):
            raise Refusal(visit.frame.path, "The branch that the run took could be any of several new ones.")
        return visit.label if visit.label in tests else "(gone)"

    def _new_name(self, name: str, known: Collection[str], begun: Collection[str]) -> str:
        """A rename holds where the new name is known, and is not that of another step that has begun."""
        new = self._target.renamed(name)
        is_taken = new in begun and self._target.renamed(new) == new
        return new if new in known and not is_taken else name

    def _may_go(self, step: Begun) -> bool:
        """Whether the new plan may lack it: it was skipped, or a front end added it to get a value."""
        if _was_skipped(step) or step.ended is None:
            return step.ended is not None
        was, program = self._target.node_at(step.origin), self._target.program_of(step.origin.created)
        is_read = isinstance(was, nodes.Action) and program.manifest(was).effect == "read"
        body = program.workflow.body
        states = body.states.values() if isinstance(body, nodes.Machine) else ()
        helpers = (node for state in states if state.role == "step" for node in state.steps[:-1])
        is_added = is_generated(step.name) or any(node is was for node in helpers)
        return is_added and (is_read or isinstance(was, nodes.Compute | nodes.Assign))

    def _scope(self, visit: Visit, label: str, address: str, holder: _Holder | None) -> PlacedScope:
        frame = self._trail.state.scopes.get(visit.frame.path)
        placed = PlacedScope(visit, label, address, frame, cursor=visit.frame.cursor)
        placed.kept = placed.is_running
        if label == nodes.CONVERSATION:
            return placed
        if visit.frame.shielded or (
            visit.ended and (visit.ended.status != "succeeded" or visit.ended.compensate)
        ):
            holder = None
        elif placed.is_running:
            holder = _Holder(visit.frame.path, True)
        block, positions = self._target.program.blocks[address], self._target.positions(address)
        names = {step.name for step in visit.steps}
        for begun in visit.steps:
            name = self._new_name(begun.name, positions, names)
            if name not in positions:
                if self._may_go(begun):
                    continue
                raise Refusal(begun.path, _GONE)
            if name != begun.name:
                self.renamed[place_of(visit, begun)] = name
            placed.steps.append(self._step(begun, block[positions[name]], positions[name], address, holder))
        placed.kept |= any(step.kept for step in placed.steps)
        placed.cursor = self._position(placed, block) if placed.is_running else len(block)
        taken = {step.position for step in placed.steps}
        if len(taken) < len(placed.steps):
            raise Refusal(visit.frame.path, "Two of its steps that have begun would have the same name.")
        placed.anew = self._anew(placed, block)
        placed.steps = [step for step in placed.steps if step.position not in placed.anew]
        taken |= placed.anew.keys()
        placed.passed = [node for at, node in enumerate(block[: placed.cursor]) if at not in taken]
        if placed.is_running:
            self._check_order(placed, block)
        return placed

    def _anew(self, scope: PlacedScope, block: nodes.Steps) -> dict[int, nodes.Compute]:
        """A task's input is a part of its arguments, although a front end computes it in steps of its own."""
        active = scope.steps[-1] if scope.steps else None
        if not (active and active.frame) or (
            active.frame.entered and not isinstance(active.node, nodes.Machine)
        ):
            return {}
        ran = {step.position: self._target.node_at(step.begun.origin) for step in scope.steps}
        found, guard = dict[int, nodes.Compute](), reads_of(active.node.when)
        for at, node in enumerate(block[: scope.cursor]):
            if (
                isinstance(node, nodes.Compute)
                and node.id.startswith(f"_{active.node.id}_")
                and node.id not in guard
            ):
                was = ran.get(at)
                if found or not isinstance(was, nodes.Compute) or was.value != node.value:
                    found[at] = node
        return found

    def _position(self, scope: PlacedScope, block: nodes.Steps) -> int:
        if scope.steps and scope.steps[-1].frame:
            return scope.steps[-1].position
        owner = self._trail.steps[scope.visit.frame.owner]
        is_waiting_state = owner.waiting_ms is not None and isinstance(
            self._target.node_at(owner.origin), nodes.Machine
        )
        if is_waiting_state and scope.visit.frame.role == "body":
            return len(block)
        return max((step.position + 1 for step in scope.steps), default=0)

    def _check_order(self, scope: PlacedScope, block: nodes.Steps) -> None:
        frame = scope.visit.frame
        for step in scope.steps:
            if step.position > scope.cursor:
                was_skipped = step.begun.ended is not None and step.begun.ended.outcome == "skipped"
                if was_skipped:
                    raise Refusal(
                        step.begun.path, "It was skipped, and the new version has it ahead of the run."
                    )
                raise Refusal(step.begun.path, "It has run, and the new version would run it again, later.")
        is_active = frame.active is not None
        ahead = {node.id for node in block[scope.cursor + is_active :]}
        for begun in scope.visit.steps:
            if step_id(begun.path) in ahead:
                raise Refusal(
                    begun.path, "It has run under a name that the new version gives to a later step."
                )
        passed = {node.id for node in scope.passed} - ahead
        for node in self._old.program.blocks[frame.address][frame.cursor + is_active :]:
            if self._target.renamed(node.id) in passed and node.id not in ahead:
                reason = "It has yet to run, and the new version has it behind the run's position."
                raise Refusal(join_path(frame.path, node.id), reason)


def _renumbers_filters(was: nodes.Machine, now: nodes.Machine) -> bool:
    """A generated state knows the events that it waits for by their place in a list."""
    for name in was.states.keys() & now.states.keys():
        old, new = (
            {key: on.subscription.event_name for key, on in each.states[name].on.items()}
            for each in (was, now)
        )
        is_shifted = any(new.get(key) != event and event in new.values() for key, event in old.items())
        if is_shifted and now.states[name].role == "generated":
            return True
    return False


def _was_skipped(step: Begun) -> bool:
    return step.ended is not None and step.ended.outcome == "skipped"


def _tests(node: nodes.Node, role: str) -> dict[str, object]:
    """Return what leads to each of the node's handlers, or to each of its arms or cases."""
    if role == "catch":
        return {f"(catch){at}": (handler.codes, handler.when) for at, handler in enumerate(node.catch)}
    assert isinstance(node, nodes.Choose | nodes.Route)
    tests: dict[str, object] = {} if node.otherwise is None else {"else": "else"}
    if isinstance(node, nodes.Choose):
        return tests | {str(at): arm.when for at, arm in enumerate(node.arms)}
    return tests | {nodes.case_label(case): nodes.case_label(case) for case in node.cases}
