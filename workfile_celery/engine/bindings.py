"""Assembling a step's binding from what the journal already holds."""

from workfile_celery.engine.decisions import StepEnded
from workfile_celery.engine.inputs import AttemptSucceeded
from workfile_celery.engine.state import Finished, Step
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
            return step.finished["body"].members
        case "event":
            return step.finished["body"].members | ended.value
        case "iterations":
            counts = {
                "count": step.succeeded + step.failed,
                "succeeded": step.succeeded,
                "failed": step.failed,
            }
            return counts | {"iterations": _in_source_order(step)}
        case "passes":
            last = with_error(step.finished["body"]) if step.succeeded else None
            return {"count": step.succeeded, "last": last, "iterations": _in_source_order(step)}
        case _:
            return {
                branch.label: with_error(branch) if branch.status != "cancelled" or branch.error else None
                for branch in sorted(step.retained, key=lambda branch: branch.serial)
            }


def with_error(scope: Finished) -> dict[str, Value]:
    return scope.members | {"error": scope.error.as_value() if scope.error else None}


def _in_source_order(step: Step) -> list[Value]:
    return [with_error(scope) for scope in sorted(step.retained, key=lambda scope: scope.serial)]
