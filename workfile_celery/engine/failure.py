"""What a failed step goes through, in order: `catch`, its `recovery`, `on_fail`, and then its scope fails."""

from contextlib import suppress
from fnmatch import fnmatchcase

from msgspec.structs import replace

from workfile_celery.engine.decisions import Compensating, Decision, StepEnded, StepFailing, StepHeld
from workfile_celery.engine.inputs import Failure, Resolved
from workfile_celery.engine.nodes.action import schedule_attempt
from workfile_celery.engine.nodes.agent import after_tool_failure
from workfile_celery.engine.nodes.base import plain_binding, tolerates_failures
from workfile_celery.engine.run import Run, open_handler
from workfile_celery.engine.starting import start_step
from workfile_celery.engine.state import Step
from workfile_celery.plan import nodes
from workfile_celery.plan.values import Fault


def handle_failure(run: Run, step: Step, node: nodes.Node, failure: Failure) -> Decision | None:
    if step.open:
        return None
    caught = step.finished.get("catch")
    if caught and caught.status == "succeeded":
        return StepEnded(step.path, "recovered", "conclusion")
    if step.resolution and step.resolution.how == "value":
        undoable = isinstance(node, nodes.Action) and bool(node.undo)
        return StepEnded(
            step.path, "succeeded", plain_binding(node), step.resolution.value, undoable=undoable
        )
    if step.interrupted:
        return _failed(run, step, node, step.unsettled or failure)
    if step.held:
        # Only inside an undo or a reconcile, which cancellation does not interrupt.
        return StepFailing(step.path, replace(failure, released=True)) if step.abandoned else None
    if step.resolution:
        return _resume(run, step, node, failure, step.resolution)
    try:
        if caught is None and (index := _first_catch(run, step, node, failure)) is not None:
            return open_handler(step, "catch", f"(catch){index}", {"error": failure.as_value()})
    except Fault as fault:
        failure = Failure(step.path, fault.code, fault.message, released=failure.released)
    return after_tool_failure(run, step, node, failure) or _recover(run, step, node, failure)


def _first_catch(run: Run, step: Step, node: nodes.Node, failure: Failure) -> int | None:
    for index, handler in enumerate(node.catch):
        if handler.repeats and step.late_write and failure.code == "flow.timeout":
            continue
        is_named = any(fnmatchcase(failure.code, glob) for glob in handler.codes)
        if is_named and run.holds(handler.when, step.scope, {"error": failure.as_value()}):
            return index
    return None


def _recover(run: Run, step: Step, node: nodes.Node, failure: Failure) -> Decision:
    handled = step.finished.get("on_fail")
    if handled is None:
        is_cancelled_run = step.scope is None and run.state.cancelled
        if node.recovery == "hold" and not (failure.released or is_cancelled_run):
            return StepHeld(step.path, "failed", failure)
        if step.undos and (node.recovery == "compensate" or (step.scope is None and node.recovery == "hold")):
            return Compensating(step.path)
        if node.on_fail and node.on_fail.steps:
            return open_handler(step, "on_fail", "(on_fail)", {"error": failure.as_value()})
    if node.on_fail and node.on_fail.then == "continue":
        if handled is None or handled.error is None:
            return replace(_failed(run, step, node, failure), continues=True)
        failure = replace(handled.error, released=failure.released)
    if not failure.released and _meets_a_hold(run, step):
        return StepHeld(step.path, "failed", failure)
    return _failed(run, step, node, failure)


def _meets_a_hold(run: Run, step: Step) -> bool:
    """Whether the next policy above the step is `recovery: hold`.

    The step is then parked where it is, with its scopes alive, so that an operator can let the run go on.
    """
    while step.scope is not None:
        scope = run.state.scopes[step.scope]
        step = run.state.steps[scope.owner]
        node = run.node(step)
        if scope.role != "body" or tolerates_failures(node) or node.catch:
            return False
        if node.recovery == "hold":
            return True
        if node.recovery == "compensate" or (node.on_fail and node.on_fail != nodes.OnFail()):
            return False
    return False


def can_retry(step: Step) -> bool:
    """A construct that has begun its steps cannot start again, for finished steps would repeat."""
    return step.scope is not None and not step.entered


def _resume(run: Run, step: Step, node: nodes.Node, failure: Failure, resolution: Resolved) -> Decision:
    if resolution.how == "fail" or step.scope is None or not can_retry(step):
        return StepFailing(step.path, replace(failure, released=True))
    if isinstance(node, nodes.Action) and step.attempts:
        return schedule_attempt(step, node, "operator")
    return start_step(run, run.state.scopes[step.scope], step.path, node)


def _failed(run: Run, step: Step, node: nodes.Node, failure: Failure) -> StepEnded:
    if node.restate:
        # The failure itself matters more than its wording.
        with suppress(Fault):
            details = run.produce(node.restate, step.scope, {"error": failure.as_value()})
            failure = replace(failure, details=details)
    return StepEnded(step.path, "failed", plain_binding(node), error=failure)
