"""Steps that run one of several step lists."""

from workfile_celery.engine.decisions import Decision, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Step
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Cast
from workfile_celery.plan.values import Fault, equal, reveal


class Choose(Behaviour[nodes.Choose]):
    def advance(self, run: Run, step: Step, node: nodes.Choose) -> Decision | None:
        if step.entered:
            return _end_after_branch(step)
        for index, arm in enumerate(node.arms):
            if run.holds(arm.when, step.scope):
                return ScopeOpened(step.path, step.path, str(index))
        return StepEnded(step.path) if node.otherwise is None else ScopeOpened(step.path, step.path, "else")


class Route(Behaviour[nodes.Route]):
    def advance(self, run: Run, step: Step, node: nodes.Route) -> Decision | None:
        if step.entered:
            return _end_after_branch(step)
        subject = reveal(run.evaluate(node.subject, step.scope))
        if isinstance(node.subject, Cast) and type(subject) is str:
            # The cast has checked untyped data, and made text of a decimal or uuid, which has many spellings.
            subject = reveal(run.evaluate(node.subject.of, step.scope))
        for case in node.cases:
            if equal(case.value, subject):
                return ScopeOpened(step.path, step.path, nodes.case_label(case))
        if node.otherwise is None:
            raise Fault("No case matches the subject, and there is no else.")
        return ScopeOpened(step.path, step.path, "else")


def _end_after_branch(step: Step) -> StepEnded | None:
    return None if step.open else StepEnded(step.path, binds="scope")
