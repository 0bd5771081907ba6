"""Finding a run's next decision."""

from msgspec.structs import replace

from workfile_celery.engine.bindings import binding_of
from workfile_celery.engine.decisions import (
    ChildResumed,
    Compensating,
    Decision,
    Projected,
    RunEnded,
    ScopeEnded,
    ScopeOpened,
    StepEnded,
    StepFailing,
    StepStarted,
    UndosSkipped,
)
from workfile_celery.engine.failure import handle_failure
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.nodes.action import conclude_reconcile
from workfile_celery.engine.nodes.base import plain_binding, tolerates_failures
from workfile_celery.engine.reuse import decline_if_taken, reconsider
from workfile_celery.engine.run import Run
from workfile_celery.engine.starting import BEHAVIOURS, start_step
from workfile_celery.engine.state import ROOT, Scope, Step, join_path
from workfile_celery.engine.suspension import holds_back, while_suspended
from workfile_celery.plan import nodes
from workfile_celery.plan.values import WITHHELD, Fault, ValueWithheld


def decide(run: Run) -> Decision | None:
    """Return the next decision, or None until another input comes.

    Raises `ValueWithheld` for a secret that has been discarded.
    """
    state = run.state
    if state.cancelled and state.started_ms is None and state.ended is None:
        return RunEnded("cancelled")
    while (frame := state.first_due()) is not None:
        if state.suspended:
            decision = _decide_suspended(run, frame)
        else:
            decision = _decide_step(run, frame) if isinstance(frame, Step) else _decide_scope(run, frame)
        if state.origins:
            decision = decline_if_taken(state, frame) or (decision and reconsider(run, decision))
        if decision is not None:
            return decision
        state.dismiss(frame)
    return None


def _decide_suspended(run: Run, frame: Step | Scope) -> Decision | None:
    if isinstance(frame, Step):
        return while_suspended(frame, _decide_step(run, frame))
    return None if frame.ended or holds_back(run, frame) else _decide_scope(run, frame)


def _decide_step(run: Run, step: Step) -> Decision | None:
    node = run.node(step)
    decision = _advance_step(run, step, node)
    # Siblings are told to stop before any undo begins, and nothing else comes before an undo.
    if step.doomed and not step.undoing and not isinstance(decision, StepFailing):
        if run.state.skips_undos:
            return UndosSkipped(step.path)
        return ScopeOpened(join_path(step.doomed[-1].path, "(undo)"), step.path, "(undo)", "undo")
    if not isinstance(decision, StepEnded):
        return decision
    if step.path == ROOT:
        return _end_run(run, step, node, decision)
    return replace(decision, drops_undos=True) if node.recovery == "none" else decision


def _advance_step(run: Run, step: Step, node: nodes.Node) -> Decision | None:
    if step.failure:
        return handle_failure(run, step, node, step.failure)
    if step.interrupted and not isinstance(node, nodes.Action):
        return None if step.open else _wind_down(run, step, node)
    if step.child_failure and not tolerates_failures(node):
        return StepFailing(step.path, step.child_failure)
    if step.expired:
        message = "The run's deadline passed." if step.path == ROOT else "The step's deadline passed."
        return StepFailing(step.path, Failure(step.path, "flow.timeout", message))
    if step.child and step.child.suspended and not step.child.ended:
        return ChildResumed(step.path)
    try:
        if step.path == ROOT and not step.entered and (first := _project(run) or _time(run, step, node)):
            return first
        return BEHAVIOURS[type(node)].advance(run, step, node)
    except Fault as fault:
        return StepFailing(step.path, Failure(step.path, fault.code, fault.message))


def _project(run: Run) -> Decision | None:
    input = run.trigger_entry()
    if input is None or input.into is None or run.state.projected is not None:
        return None
    try:
        bindings = run.produce(input.into, None)
    except Fault as fault:
        return StepFailing(ROOT, Failure("(into)", fault.code, fault.message))
    if bindings is WITHHELD:
        raise ValueWithheld
    return Projected(bindings)


def _time(run: Run, root: Step, node: nodes.Node) -> Decision | None:
    if node.timeout is None or root.deadline_ms is not None:
        return None
    return StepStarted(ROOT, deadline_ms=run.after(run.duration_ms(node.timeout, None, "timeout")))


def _wind_down(run: Run, step: Step, node: nodes.Node) -> StepEnded:
    stop = run.state.stop
    if stop and stop.path and stop.path.startswith((f"{step.path}.", f"{step.path}[")):
        # The constructs around a stop have done just what they were written to do.
        return StepEnded(step.path, binds="nothing", error=step.unsettled)
    return StepEnded(step.path, "cancelled", plain_binding(node), error=step.unsettled)


def _end_run(run: Run, root: Step, node: nodes.Node, ended: StepEnded) -> Decision:
    undo_errors = tuple(run.state.undo_errors)
    if root.interrupted == "stop":
        assert run.state.stop is not None
        stop = run.state.stop
        return RunEnded("cancelled" if stop.cancels else "succeeded", stop.result, undo_errors=undo_errors)
    if root.interrupted:
        if root.undos and node.recovery != "none":
            return Compensating()
        return RunEnded("cancelled", undo_errors=undo_errors)
    if ended.error:
        error = replace(ended.error, step=ended.error.step or "(run)")
        return RunEnded("failed", error=error, undo_errors=undo_errors)
    return RunEnded("succeeded", binding_of(root, ended), undo_errors=undo_errors)


def _decide_scope(run: Run, scope: Scope) -> Decision | None:
    if scope.active is not None or scope.ended:
        return None
    decision = _advance_scope(run, scope)
    if not isinstance(decision, ScopeEnded) or scope.role != "body":
        return decision
    node = run.node(run.state.steps[scope.owner])
    dropped_out = scope.interrupted == "race" and run.state.steps[scope.owner].won
    dropped_out = dropped_out or (decision.status == "failed" and tolerates_failures(node))
    compensate = dropped_out and bool(scope.undos) and node.recovery != "none"
    retained = _retains(node, decision)
    if retained and decision.error and tolerates_failures(node):
        rest = run.program.blocks[scope.address][scope.cursor :]
        decision = replace(decision, unreached=tuple(s.id for s in rest if plain_binding(s) != "nothing"))
    return replace(decision, retained=retained, compensate=compensate) if retained or compensate else decision


def _retains(node: nodes.Node, ended: ScopeEnded) -> bool:
    if isinstance(node, nodes.ForEach | nodes.Repeat):
        return node.retain == "all" or node.retain == ended.status
    return isinstance(node, nodes.Parallel)


def _advance_scope(run: Run, scope: Scope) -> Decision | None:
    if scope.interrupted:
        unknown = scope.failure if scope.failure and scope.failure.code == "action.unknown" else None
        return ScopeEnded(scope.path, "cancelled", error=unknown)
    if scope.failure:
        return ScopeEnded(scope.path, "failed", error=scope.failure)
    # An agent has no list to go through: it chooses each step when it is asked to conclude.
    steps = () if scope.label == nodes.CONVERSATION else run.program.blocks[scope.address]
    if scope.cursor < len(steps):
        path = join_path(scope.path, steps[scope.cursor].id)
        return _over_limit(run, scope, path) or start_step(run, scope, path, steps[scope.cursor])
    if not steps and (refusal := _over_limit(run, scope, scope.path)):
        return refusal
    owner = run.state.steps[scope.owner]
    try:
        return _conclude(run, owner, scope)
    except Fault as fault:
        return ScopeEnded.by_fault(scope.path, owner.path or scope.path, fault)


def _over_limit(run: Run, scope: Scope, path: str) -> StepFailing | None:
    """Return the failure for too many steps. It fails the run, since a handler could loop for ever."""
    if run.state.occurrences < run.limits.run_steps or scope.shielded:
        return None
    message = f"The run has reached {run.limits.run_steps} steps (limits.run_steps)."
    return StepFailing(ROOT, Failure(path, "flow.limit", message))


def _conclude(run: Run, owner: Step, scope: Scope) -> Decision | None:
    node = run.node(owner)
    if scope.role == "body":
        return BEHAVIOURS[type(node)].conclude(run, owner, node, scope)
    if scope.role == "reconcile":
        assert isinstance(node, nodes.Action)
        return conclude_reconcile(run, node, scope)
    if scope.role == "catch" and (value := node.catch[int(scope.label.removeprefix("(catch)"))].value):
        return ScopeEnded(scope.path, conclusion=run.produce(value, scope.path))
    return ScopeEnded(scope.path)
