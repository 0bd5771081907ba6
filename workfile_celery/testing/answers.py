"""The input that the engine gets for a mock's answer, as a worker or a child run would send it."""

from dataclasses import dataclass
from typing import Final

from workfile_celery.engine import doubt, inputs
from workfile_celery.engine.effects import Dispatch
from workfile_celery.engine.inputs import Input, RunCreated
from workfile_celery.engine.run import Run
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import nodes, types
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value
from workfile_celery.runtime import invocation
from workfile_celery.testing.cases import MOCK, Answer, Fails, Returns, Stuck, Unknown
from workfile_celery.testing.mocks import sample_mock
from workfile_celery.testing.outline import shown

# The default of WORKFILE_LEASE. A test must not depend on the environment.
LEASE_MS: Final = 15_000


@dataclass(frozen=True)
class Answered:
    after_ms: int
    entry: Input


def returns_nothing(declared: Type) -> bool:
    return isinstance(declared, types.Null)


def of_attempt(run: Run, dispatch: Dispatch, declared: Type, answer: Answer) -> Answered | None:
    path, attempt, timeout_ms = dispatch.path, dispatch.attempt, dispatch.timeout_ms
    entry: Input | None = None
    match answer.what:
        case Returns(value):
            entry = inputs.AttemptSucceeded(path, attempt, _checked(run, path, declared, value, answer))
        case Fails(code, message, details, retryable, retry_after_ms):
            failed = inputs.AttemptFailed(path, attempt, code, message, details, retryable, retry_after_ms)
            entry = _as_a_worker_would(run, dispatch, failed)
        case Unknown("timeout") if timeout_ms is not None:
            pass
        case Unknown(cause):
            entry = inputs.AttemptUnknown(
                path, attempt, cause, quiet_in_ms=0 if cause == "lost" else LEASE_MS
            )
    return timed(dispatch, entry, answer.takes_ms)


def timed(dispatch: Dispatch, entry: Input | None, takes_ms: int) -> Answered | None:
    """Return the outcome of an attempt that takes so long, or its timeout. Without an `entry` it hangs."""
    path, attempt, timeout_ms = dispatch.path, dispatch.attempt, dispatch.timeout_ms
    if timeout_ms is not None and (entry is None or takes_ms > timeout_ms):
        return Answered(timeout_ms, inputs.AttemptUnknown(path, attempt, "timeout", quiet_in_ms=LEASE_MS))
    return Answered(takes_ms, entry) if entry else None


def _as_a_worker_would(run: Run, dispatch: Dispatch, failed: inputs.AttemptFailed) -> Input:
    step = run.state.steps[dispatch.path]
    node = run.node(step)
    assert isinstance(node, nodes.Action)
    assert step.attempts is not None
    stakes = doubt.Stakes(node, dispatch.action.effect == "write", step.attempts.doubt)
    proven = failed.code not in doubt.UNPROVEN_CODES
    return doubt.as_recorded(failed, stakes, proven=proven, quiet_in_ms=LEASE_MS)


def of_child(run: Run, child: RunCreated, declared: Type, answer: Answer) -> Answered | None:
    path = child.parent_step or ""
    match answer.what:
        case Returns(value):
            outputs = _checked(run, path, declared, value, answer)
            return Answered(answer.takes_ms, inputs.ChildEnded(path, child.run, "succeeded", outputs))
        case Fails(code, message, details):
            error = inputs.Failure("(mock)", code, message, details)
            return Answered(answer.takes_ms, inputs.ChildEnded(path, child.run, "failed", error=error))
        case Unknown():
            message = f"`{shown(path)}` calls a workflow, and only an action's outcome can be unknown."
            raise Stuck(MOCK, answer.node, message, "Mock a step inside the callee instead.")
    return None


def told(answered: Answered | None) -> str:
    match answered and answered.entry:
        case inputs.AttemptSucceeded():
            return "returns"
        case inputs.AttemptFailed(code=code):
            return f"fails with {code}"
        case inputs.AttemptUnknown(cause=cause):
            return f"has no definite result ({cause})"
        case inputs.AttemptWithdrawn():
            return "asks to be called later"
    return "hangs"


def _checked(run: Run, path: str, declared: Type, value: Value, answer: Answer) -> Value:
    try:
        return invocation.checked(run.program, declared, value, run.limits, "result", MOCK)
    except WorkfileError as error:
        message = f"`{shown(path)}` could not return this: {error.message}"
        raise Stuck(
            MOCK, answer.node, message, f"A mock of the right shape is {sample_mock(declared)}"
        ) from None
