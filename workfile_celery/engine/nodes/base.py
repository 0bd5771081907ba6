"""The three questions that the engine asks of a node. Each may raise `Fault`, which fails the step."""

from typing import Generic, TypeVar

from workfile_celery.engine.decisions import Binding, Decision, ScopeEnded, StepStarted
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.values import Value

N = TypeVar("N", bound=nodes.Node)


class Behaviour(Generic[N]):
    def start(self, run: Run, scope: Scope, path: str, node: N) -> Decision:
        """The first decision of a step whose guard holds. A step with no work to wait for ends here."""
        return started(run, scope, path, node)

    def advance(self, run: Run, step: Step, node: N) -> Decision | None:
        """The next decision of a started step, or None while it waits."""
        return None

    def conclude(self, run: Run, step: Step, node: N, scope: Scope) -> Decision | None:
        """The next decision once a body scope has run its last step."""
        return ScopeEnded(scope.path)


def started(run: Run, scope: Scope, path: str, node: nodes.Node, given: Value = None) -> StepStarted:
    if node.timeout is None:
        return StepStarted(path, input=given)
    deadline_ms = run.after(run.duration_ms(node.timeout, scope.path, "timeout"))
    return StepStarted(path, input=given, deadline_ms=deadline_ms)


def plain_binding(node: nodes.Node) -> Binding:
    """How a step binds when its own work did not produce the value."""
    return "nothing" if isinstance(node, nodes.Wait | nodes.Stop | nodes.Fail | nodes.Assign) else "value"


def tolerates_failures(node: nodes.Node) -> bool:
    if isinstance(node, nodes.ForEach):
        return node.on_iteration_fail == "continue"
    return isinstance(node, nodes.Parallel) and node.on_branch_fail == "continue"
