"""Steps that are over in one decision."""

from workfile_celery.engine.decisions import Decision, StepEnded, StepFailing, Stopped
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import (
    WITHHELD,
    WITHHELD_TEXT,
    Fault,
    ValueWithheld,
    check_size,
    is_sensitive,
)


class Compute(Behaviour[nodes.Compute]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Compute) -> Decision:
        return StepEnded(path, value=run.produce(node.value, scope.path))


class Assign(Behaviour[nodes.Assign]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Assign) -> Decision:
        value = run.produce(node.value, scope.path)
        if node.appends:
            so_far = loaded(run.state.variables.get(node.name))
            if type(so_far) is not list:
                raise Fault(f"The variable {node.name} does not hold a list.")
            check_size([*so_far, value], run.limits.value_bytes)
        return StepEnded(path, binds="nothing", value=value, assigns=node.name, appends=node.appends)


class Stop(Behaviour[nodes.Stop]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Stop) -> Decision:
        reason = run.produce(node.reason, scope.path) if node.reason else None
        return Stopped(path, run.produce(node.result, scope.path), reason, node.cancels)


class Fail(Behaviour[nodes.Fail]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Fail) -> Decision:
        code = _text(run, scope, node.code) or "flow.failed"
        message = _text(run, scope, node.message) or f"The workflow failed with {code}."
        details = run.produce(node.details, scope.path) if node.details else None
        return StepFailing(path, Failure(path, code, message, details))


def _text(run: Run, scope: Scope, expr: Expr | None) -> str | None:
    value = run.produce(expr, scope.path) if expr else None
    if value is None:
        return None
    if value is WITHHELD:
        # It may stand for text that was chosen by a secret and is not itself one.
        raise ValueWithheld
    return WITHHELD_TEXT if is_sensitive(value) else str(value)
