"""A step list with a result: the body of a workflow."""

from collections.abc import Mapping

from workfile_celery.engine.decisions import Decision, ScopeEnded, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step, join_path
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Fault, Value


class Sequence(Behaviour[nodes.Sequence]):
    def advance(self, run: Run, step: Step, node: nodes.Sequence) -> Decision | None:
        if not step.entered:
            return ScopeOpened(step.path, step.path)
        return None if step.open else StepEnded(step.path, binds="conclusion")

    def conclude(self, run: Run, step: Step, node: nodes.Sequence, scope: Scope) -> Decision:
        return end_with_result(run, step, scope, node.result)


def end_with_result(
    run: Run, step: Step, scope: Scope, result: Expr, extra: Mapping[str, Value] | None = None
) -> ScopeEnded:
    try:
        return ScopeEnded(scope.path, conclusion=run.produce(result, scope.path, extra))
    except Fault as fault:
        return ScopeEnded.by_fault(scope.path, join_path(step.path, "(outputs)"), fault)
