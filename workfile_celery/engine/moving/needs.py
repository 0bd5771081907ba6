"""Noting which parts of each recorded value can still be read. It goes from the run's future to its past."""

from workfile_celery.engine.moving.matching import PlacedScope, PlacedStep
from workfile_celery.engine.moving.reads import Reads, Wanted, add, below, is_opaque, reads_of, union
from workfile_celery.engine.moving.target import Refusal, Target
from workfile_celery.engine.nodes.base import plain_binding
from workfile_celery.engine.state import address_of, join_path
from workfile_celery.plan import nodes

NOT_RUN = "It is new and behind the run's position, so it will not run, and a later step needs its value."


def note_needs(target: Target, root: PlacedStep) -> Reads:
    """Fill in what is wanted of each step and scope, and return what is read of the run's own bindings."""
    return _step(target, root, "")


def _step(target: Target, step: PlacedStep, outer: str) -> Reads:
    node, reads = step.node, dict[str, Wanted]()
    if step.frame:
        add(reads, _own(target, step))
        for label in _labels_ahead(step):
            add(reads, target.reads_from(address_of(outer, node.id, label), 0))
    elif (
        isinstance(node, nodes.Compute) and step.wanted is not None and _is_sampled(target, step, node.value)
    ):
        add(reads, reads_of(node.value, step.wanted))
    previous = below(reads.get("current"), "previous")
    bodies = step.bodies
    for scope in reversed(step.scopes):
        if scope.visit.frame.role == "body":
            scope.wanted = _wanted_of(step, scope, bodies, previous)
        add(reads, _scope(target, step, scope))
        if isinstance(node, nodes.ForEach) and scope.visit.frame.role == "body":
            step.item_wanted = _either(step.item_wanted, scope.reads.get(node.item_name))
    if isinstance(node, nodes.ForEach):
        if step.frame:
            iteration = below(step.wanted, "iterations")
            step.item_wanted = _either(step.item_wanted, reads.get(node.item_name))
            step.item_wanted = _either(step.item_wanted, below(iteration, node.item_name))
        if step.item_wanted is not None:
            add(reads, reads_of(node.items, step.item_wanted))
    return reads


def _is_sampled(target: Target, step: PlacedStep, value: object) -> bool:
    was = target.node_at(step.begun.origin)
    is_unchanged = isinstance(was, nodes.Compute) and was.value == value
    return bool(step.begun.ended and step.begun.ended.outcome == "succeeded") and not (
        is_unchanged and is_opaque(value)
    )


def _own(target: Target, step: PlacedStep) -> Reads:
    """Return what a step under way may yet read, apart from the steps inside it."""
    assert step.frame is not None
    if step.frame.entered:
        return target.own_reads(step.node, "when", "arms", "subject", "items", "into", "initial", "prompt")
    # An operator may start a failed step again.
    return target.own_reads(step.node) if _may_restart(step) else target.own_reads(step.node, "when")


def _may_restart(step: PlacedStep) -> bool:
    return not isinstance(step.node, nodes.Action) or not (step.frame and step.frame.attempts)


def _labels_ahead(step: PlacedStep) -> list[str]:
    """Return the labels of the step lists that a step under way may yet begin."""
    node, frame = step.node, step.frame
    assert frame is not None
    labels = [label for label, _ in nodes.blocks(node)]
    if isinstance(node, nodes.ForEach) and frame.entered:
        goes_on = frame.entered[""] < len(frame.input)
    else:
        goes_on = not frame.entered or isinstance(node, nodes.Repeat | nodes.Loop | nodes.Machine)
    entered = {scope.label for scope in step.bodies}
    is_parallel = isinstance(node, nodes.Parallel)
    return [
        each for each in labels if goes_on or each.startswith("(") or (is_parallel and each not in entered)
    ]


def _wanted_of(
    step: PlacedStep, scope: PlacedScope, bodies: list[PlacedScope], previous: "Wanted | None"
) -> "Wanted | None":
    """Return what is read of a scope's members, through the value of its step."""
    node, wanted, ended = step.node, step.wanted, step.begun.ended
    if ended and ended.outcome != "succeeded":
        return None
    match node:
        case nodes.Choose() | nodes.Route() | nodes.WaitFor():
            return wanted
        case nodes.Parallel(results=()):
            return below(wanted, scope.label)
        case nodes.ForEach() | nodes.Repeat():
            own = below(wanted, "iterations") if is_retained(node, scope) else None
            if isinstance(node, nodes.Repeat) and scope is bodies[-1]:
                own = _either(own, below(wanted, "last"))
            is_recent = isinstance(node, nodes.Repeat) and any(scope is each for each in bodies[-2:])
            return _either(own, previous) if is_recent else own
    return None


def is_retained(node: nodes.ForEach | nodes.Repeat, scope: PlacedScope) -> bool:
    ended = scope.visit.ended
    return node.retain == "all" or node.retain == (ended.status if ended else "failed")


def _scope(target: Target, owner: PlacedStep, scope: PlacedScope) -> Reads:
    if scope.label == nodes.CONVERSATION:
        return {}
    frame, block, reads = scope.visit.frame, target.program.blocks[scope.address], scope.reads
    own = {node.id for node in block if plain_binding(node) != "nothing"}
    is_whole = (
        scope.visit.ended.status == "succeeded"
        if scope.visit.ended
        else not (frame.failure or frame.interrupted)
    )
    if scope.wanted is not None:
        given = {owner.node.item_name} if isinstance(owner.node, nodes.ForEach) else set()
        members = own if is_whole else {step.node.id for step in scope.steps}
        add(
            reads,
            {name: inner for name in members | given if (inner := below(scope.wanted, name)) is not None},
        )
    if scope.is_running and is_whole:
        add(reads, target.reads_from(scope.address, scope.cursor + (frame.active is not None)))
        add(reads, _concluding(target, owner, scope))
    add(reads, reads_of(scope.anew))
    for step in reversed(scope.steps):
        if step.awaits_undo:
            add(reads, target.reads_from(address_of(scope.address, step.node.id, "(undo)"), 0))
        if step.undo:
            add(reads, _scope(target, step, step.undo))
        step.wanted = reads.get(step.node.id)
        if step.frame and isinstance(step.node, nodes.Action) and step.node.undo:
            undoing = target.reads_from(address_of(scope.address, step.node.id, "(undo)"), 0)
            step.wanted = _either(step.wanted, undoing.get(step.node.id))
        add(reads, _step(target, step, scope.address))
    for node in scope.passed:
        if node.id in reads and node.id in own:
            raise Refusal(join_path(frame.path, node.id), NOT_RUN)
    return {name: wanted for name, wanted in reads.items() if name not in own}


def _concluding(target: Target, owner: PlacedStep, scope: PlacedScope) -> Reads:
    """Return what the scope's step may read in it, once its steps have run."""
    node, role = owner.node, scope.visit.frame.role
    if role == "body" and isinstance(node, nodes.Machine):
        state = node.states[scope.label]
        return target.own_reads(node, "states", "into") if state.final else target.own_reads(state)
    return _own(target, owner) if owner.frame else {}


def _either(one: "Wanted | None", other: "Wanted | None") -> "Wanted | None":
    return other if one is None else one if other is None else union(one, other)
