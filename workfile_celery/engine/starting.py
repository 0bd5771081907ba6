"""The behaviour of each kind of node, and the start of a step."""

from typing import Any, Final

from workfile_celery.engine.decisions import Decision, StepEnded, StepFailing
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.nodes import (
    action,
    agent,
    branching,
    call,
    for_each,
    immediate,
    loop,
    machine,
    parallel,
    repeat,
    sequence,
    wait,
    wait_for,
)
from workfile_celery.engine.nodes.base import Behaviour, plain_binding
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope
from workfile_celery.plan import nodes
from workfile_celery.plan.values import Fault

BEHAVIOURS: Final[dict[type, Behaviour[Any]]] = {
    nodes.Action: action.Action(),
    nodes.Agent: agent.Agent(),
    nodes.Assign: immediate.Assign(),
    nodes.Call: call.Call(),
    nodes.Choose: branching.Choose(),
    nodes.Compute: immediate.Compute(),
    nodes.Fail: immediate.Fail(),
    nodes.ForEach: for_each.ForEach(),
    nodes.Loop: loop.Loop(),
    nodes.Machine: machine.Machine(),
    nodes.Parallel: parallel.Parallel(),
    nodes.Repeat: repeat.Repeat(),
    nodes.Route: branching.Route(),
    nodes.Sequence: sequence.Sequence(),
    nodes.Stop: immediate.Stop(),
    nodes.Wait: wait.Wait(),
    nodes.WaitFor: wait_for.WaitFor(),
}


def start_step(run: Run, scope: Scope, path: str, node: nodes.Node) -> Decision:
    try:
        if not run.holds(node.when, scope.path):
            return StepEnded(path, "skipped", plain_binding(node))
        return BEHAVIOURS[type(node)].start(run, scope, path, node)
    except Fault as fault:
        return StepFailing(path, Failure(path, fault.code, fault.message))
