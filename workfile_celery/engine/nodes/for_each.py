"""One scope for each item of a list, a bounded number at a time."""

from workfile_celery.engine.decisions import Decision, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour, started
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Fault, Secret, Value, kind_of, reveal


def items_of(run: Run, scope: Scope, source: Expr) -> list[Value]:
    items = run.produce(source, scope.path)
    if type(items) is list:
        return items
    hidden = reveal(items)
    if type(hidden) is not list:
        raise Fault(f"The source must be a list, not {kind_of(hidden)}.")
    return [None if item is None else Secret(item) for item in hidden]


class ForEach(Behaviour[nodes.ForEach]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.ForEach) -> Decision:
        return started(run, scope, path, node, items_of(run, scope, node.items))

    def advance(self, run: Run, step: Step, node: nodes.ForEach) -> Decision | None:
        index = step.entered.get("", 0)
        if index == len(step.input):
            return None if step.open else StepEnded(step.path, binds="iterations")
        # The undo of a failed iteration takes a place too, so that it comes before the next iteration.
        if len(step.open) >= node.concurrency or step.doomed:
            return None
        bindings = {node.item_name: step.input[index], "current": {"index": index}}
        return ScopeOpened(f"{step.path}[{index}]", step.path, bindings=bindings)
