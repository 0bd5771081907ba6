"""The events by which steps tell of their progress; see `announce` in `plan.nodes`.

They are effects and not decisions: nothing in the run depends on them, and a replay makes none.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from workfile_celery.engine import decisions
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.effects import Announce
from workfile_celery.engine.inputs import Event, Failure
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import CHANGE
from workfile_celery.plan.values import Fault, Value, ValueWithheld, conceal


class Change(NamedTuple):
    node: nodes.Node
    scope: str | None
    path: str
    stage: str
    outputs: Value = None
    error: Failure | None = None


def changes_by(run: Run, decision: Decision) -> Iterator[Change]:
    """Call it before the decision is applied."""
    state, root = run.state, run.program.workflow.body
    match decision:
        case decisions.RunEnded() if state.started_ms is not None:
            yield Change(root, None, ROOT, decision.status, decision.outputs, decision.error)
        case decisions.ScopeOpened(role="body"):
            step = state.steps[decision.step]
            if step.entered:
                yield Change(run.node(step), step.scope, decision.path, "repeated")
            elif step.path == ROOT:
                yield Change(root, None, ROOT, "started")
                if state.suspended:
                    yield Change(root, None, f"({state.position})", "held")
        case decisions.StepStarted() | decisions.StepFailing() | decisions.StepEnded() if decision.path:
            scope = state.scopes[decision.path.rpartition(".")[0]]
            if scope.label == nodes.CONVERSATION:
                return
            node = run.program.blocks[scope.address][scope.cursor]
            if decision.path not in state.steps:
                yield Change(node, scope.path, decision.path, "started")
            if isinstance(decision, decisions.StepEnded):
                stage = decision.outcome if decision.outcome == "cancelled" else "succeeded"
                yield Change(
                    node,
                    scope.path,
                    decision.path,
                    "failed" if decision.error else stage,
                    None,
                    decision.error,
                )


def change_of_hold(run: Run) -> Iterator[Change]:
    """The run has just been held, or has ceased to be. That is no news while it is suspended."""
    if run.state.ended is None and not run.state.suspended:
        yield _halted(run, bool(run.state.held))


def change_of_suspension(run: Run) -> Iterator[Change]:
    """The run has just been suspended or resumed. That is no news while it is held, or before it starts."""
    root = run.state.steps.get(ROOT)
    if root and root.entered and not run.state.held:
        yield _halted(run, run.state.suspended)


def _halted(run: Run, is_halted: bool) -> Change:
    # The path tells one time from the next.
    stage = "held" if is_halted else "released"
    return Change(run.program.workflow.body, None, f"({run.state.position})", stage)


def announcements(run: Run, changes: list[Change]) -> Iterator[Announce]:
    """Call it once the decision is applied, so that a step's binding can be read."""
    for node, scope, path, stage, outputs, error in changes:
        if node.announce is None:
            continue
        change = {"stage": stage, "path": path, "outputs": outputs, "error": error and error.as_value()}
        with suppress(Fault, ValueWithheld):
            for event in run.evaluate(node.announce, scope, {CHANGE: change}):
                yield Announce(Event(event["name"], conceal(event["payload"])))
