"""Checking an operator's answer to a held step."""

from typing import Literal

from workfile_celery.engine.failure import can_retry
from workfile_celery.engine.inputs import Resolved
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT, State, Step
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import nodes
from workfile_celery.plan.types import JSON, Type
from workfile_celery.plan.values import Value
from workfile_celery.runtime import invocation
from workfile_celery.runtime.views import RUN_PATH, RunView


def held_step(view: RunView, state: State, path: str, hold: int | None) -> Step:
    """Return the step at `path`. Raises unless it is held, and for the `hold`-th time if that is given."""
    step = state.steps.get(ROOT if path == RUN_PATH else path)
    if step is None or step.held is None:
        held = "; ".join(f"{hold.path} ({hold.message})" for hold in view.held)
        others = f"Held: {held}" if held else f"The run's status is {view.status}."
        message = f"Step {path} of run {view.id} is not held for an operator. {others}"
        raise WorkfileError("run.not_held", message)
    if hold not in (None, step.hold):
        message = f"{path} was resolved meanwhile, and is now held again. Look again."
        raise WorkfileError("run.not_held", message)
    return step


def resolution(
    run: Run, step: Step, how: Literal["value", "retry", "fail"], value: Value, by: str | None = None
) -> Resolved:
    if (how == "retry" and not can_retry(step)) or (how == "value" and step.path == ROOT):
        asked = "run again, for its steps would repeat" if how == "retry" else "given a value"
        message = f"{step.path or RUN_PATH} cannot be {asked}. Fail it, or cancel the run."
        raise WorkfileError("run.unresolvable", message)
    if how == "value":
        declared = binding_type(run, step)
        value = invocation.checked(run.program, declared, value, run.limits, "value", "action.output")
    return Resolved(step.path, step.hold, how, value, by)


def binding_type(run: Run, step: Step) -> Type:
    node = run.node(step)
    if isinstance(node, nodes.Action):
        return run.program.output_type(node)
    if isinstance(node, nodes.Agent):
        return node.output
    return run.program.plan.callees[node.callee].result if isinstance(node, nodes.Call) else JSON
