"""Assembling a step's binding from what the journal already holds."""

from workfile_celery.engine.decisions import StepEnded
from workfile_celery.engine.inputs import AttemptSucceeded
from workfile_celery.engine.state import Finished, Step
from workfile_celery.plan.unloaded import assembled, loaded
from workfile_celery.plan.values import Value


def binding_of(step: Step | None, ended: StepEnded) -> Value:
    if step is None or ended.binds in ("value", "nothing"):
        return ended.value
    match ended.binds:
        case "result":
            if step.child and step.child.ended:
                return step.child.ended.outputs
            assert step.attempts
            assert isinstance(step.attempts.outcome, AttemptSucceeded)
            return step.attempts.outcome.value
        case "conclusion":
            return step.finished["catch" if ended.outcome == "recovered" else "body"].conclusion
        case "scope":
            return assembled(step.finished["body"].members)
        case "event":
            return assembled(step.finished["body"].members | loaded(ended.value))
        case "iterations":
            counts = {
                "count": step.succeeded + step.failed,
                "succeeded": step.succeeded,
                "failed": step.failed,
            }
            return assembled(counts | {"iterations": _in_source_order(step)})
        case "passes":
            last = with_error(step.finished["body"]) if step.succeeded else None
            return assembled({"count": step.succeeded, "last": last, "iterations": _in_source_order(step)})
        case _:
            branches = {
                branch.label: with_error(branch) if branch.status != "cancelled" or branch.error else None
                for branch in sorted(step.retained, key=lambda branch: branch.serial)
            }
            return assembled(branches)


def with_error(scope: Finished) -> Value:
    """Return the value that the scope becomes, which may be unloaded."""
    return assembled(scope.members | {"error": scope.error.as_value() if scope.error else None})


def _in_source_order(step: Step) -> Value:
    return assembled([with_error(scope) for scope in sorted(step.retained, key=lambda scope: scope.serial)])
