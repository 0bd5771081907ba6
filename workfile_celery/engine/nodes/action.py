"""An action: its attempts, retries, and what becomes of an attempt without a definite result.

An interrupted action stops only when it is certain that no write took effect. Until then it goes on as if
nothing had happened, so that cancellation can undo the write and never hides one.

| State     | It is there when               | It goes on to                                                |
|-----------|--------------------------------|--------------------------------------------------------------|
| new       | no attempt is scheduled        | in flight; `simulated`, for a write in a dry run             |
| in flight | the attempt has no outcome     | `succeeded`, failed, ambiguous or withdrawn, by its outcome  |
| withdrawn | the action was not called      | in flight, after any pause that the worker asked for         |
| failed    | the attempt had no effect      | in flight, if it is retryable and tries are left; in doubt,  |
|           |                                | if an earlier write was ambiguous or this one is `partial`;  |
|           |                                | else the step fails                                          |
| ambiguous | it has no definite result      | in flight, if it is safe to repeat and tries are left; else  |
|           |                                | a read fails, and a write is in doubt                        |
| in doubt  | no attempt will settle it      | `succeeded` or in flight, by `reconcile`; else held, in      |
|           |                                | flight or the step fails, by `on_unknown`                    |
| held      | it waits for an operator       | `succeeded`, in flight or the step fails, by the resolution; |
|           |                                | `unknown`, if the run is cancelled                           |

A late result takes an ambiguous, doubtful or held write to `succeeded`. An interrupted step ends `cancelled`
from any state in which no write may have happened.
"""

from typing import Final

from workfile_celery.engine.decisions import (
    AttemptOverdue,
    AttemptReason,
    AttemptRevoked,
    AttemptScheduled,
    Decision,
    Paused,
    ScopeEnded,
    StepEnded,
    StepFailing,
    StepHeld,
    StepStarted,
)
from workfile_celery.engine.doubt import UNKNOWN, unknown_failure
from workfile_celery.engine.inputs import (
    AttemptFailed,
    AttemptSucceeded,
    AttemptUnknown,
    AttemptWithdrawn,
    Failure,
)
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run, open_handler
from workfile_celery.engine.state import Attempts, Scope, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.manifest import RetryPolicy
from workfile_celery.plan.types import placeholder
from workfile_celery.plan.values import Value

MAX_REISSUES: Final = 5

_CAUSES: Final = {
    "lost": "Its worker was lost",
    "timeout": "It timed out",
    "deadline": "An enclosing deadline passed",
    "reported": "It gave no definite result",
    "error": "It met an error",
    "restored": "Redis has gone back in time, and may have forgotten that it was made",
    "abandoned": "It was abandoned",
}


class Action(Behaviour[nodes.Action]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Action) -> Decision:
        manifest = run.program.manifest(node)
        timeout_ms = run.duration_ms(node.timeout, scope.path, "timeout") if node.timeout else None
        given = run.produce(node.arguments, scope.path)
        arguments = run.arguments(given, node.input or manifest.input, "arguments", "action.input")
        return StepStarted(path, node.action, arguments, timeout_ms)

    def advance(self, run: Run, step: Step, node: nodes.Action) -> Decision | None:
        assert step.attempts is not None
        return None if step.open else _ActionStep(run, step, step.attempts, node).advance()


def conclude_reconcile(run: Run, node: nodes.Action, scope: Scope) -> ScopeEnded:
    assert node.reconcile is not None
    if not run.holds(node.reconcile.done, scope.path):
        return ScopeEnded(scope.path, conclusion={"done": False})
    value = run.produce(node.reconcile.value, scope.path) if node.reconcile.value else None
    return ScopeEnded(scope.path, conclusion={"done": True, "value": value})


def retry_pause_ms(policy: RetryPolicy, failures: int, retry_after_ms: int | None) -> int:
    pause_ms = 0
    if policy.backoff != "none":
        doublings = min(failures - 1, 64) if policy.backoff == "exponential" else 0
        pause_ms = (policy.initial_ms or 0) << doublings
    if policy.honor_retry_after and retry_after_ms is not None:
        pause_ms = max(pause_ms, retry_after_ms)
    return pause_ms if policy.max_ms is None else min(pause_ms, policy.max_ms)


class _ActionStep:
    __slots__ = ("attempts", "manifest", "node", "run", "step")

    def __init__(self, run: Run, step: Step, attempts: Attempts, node: nodes.Action) -> None:
        self.run = run
        self.step = step
        self.attempts = attempts
        self.node = node
        self.manifest = run.program.manifest(node)

    def advance(self) -> Decision | None:
        outcome = self.attempts.outcome
        if isinstance(outcome, AttemptSucceeded):
            return StepEnded(self.step.path, binds="result", undoable=bool(self.node.undo))
        if self.attempts.number == 0:
            return self._begin()
        if outcome is None:
            return self._in_flight()
        if self.step.resolution or self.step.held:
            return self._held()
        if isinstance(outcome, AttemptWithdrawn):
            return self._cancel() if self._may_stop() else self._withdrawn(outcome)
        if isinstance(outcome, AttemptFailed):
            return self._failed(outcome)
        return self._unanswered_read(outcome) if self.manifest.effect == "read" else self._ambiguous(outcome)

    def _begin(self) -> Decision:
        if self.step.interrupted:
            return self._cancel()
        if self.run.created.dry_run and self.manifest.effect == "write":
            return StepEnded(
                self.step.path, "simulated", value=placeholder(self.run.program.output_type(self.node))
            )
        return self._schedule("first")

    def _in_flight(self) -> Decision | None:
        step, attempts = self.step, self.attempts
        if not step.interrupted:
            return None
        if self.manifest.effect == "read":
            return self._cancel()
        if attempts.claimed:
            return AttemptOverdue(step.path, attempts.number) if step.overdue else None
        return None if attempts.revoked or attempts.doubt else AttemptRevoked(step.path, attempts.number)

    def _withdrawn(self, withdrawn: AttemptWithdrawn) -> Decision | None:
        if withdrawn.until_ms is not None and not self.attempts.paused:
            return Paused(self.step.path, withdrawn.until_ms)
        return self._schedule("withdrawn") if withdrawn.until_ms is None or self.step.rested else None

    def _failed(self, failed: AttemptFailed) -> Decision | None:
        if failed.retryable and self._has_tries():
            return self._cancel() if self._may_stop() else self._retry(failed.retry_after_ms)
        if failed.partial:
            cause = f"It had saved a checkpoint when it failed with {failed.code}"
            return self._dispose(f"{cause}: {failed.message.rstrip('.')}" if failed.message else cause)
        if (failed.retryable or failed.after_doubt) and self._in_doubt():
            # This failure says nothing about the earlier attempt that may have gone through.
            return self._dispose(
                f"An attempt had no definite result, and the last one failed with {failed.code}"
            )
        return self._fail(failed.code, failed.message, failed.details)

    def _unanswered_read(self, unknown: AttemptUnknown) -> Decision | None:
        if self.step.interrupted:
            return self._cancel()
        if self._can_reissue(unknown):
            return self._reissue(unknown)
        if unknown.cause == "timeout":
            return self._fail(
                "action.timeout", f"The action did not finish within {self.step.timeout_ms} ms."
            )
        return self._fail("action.lost", f"The action has no result. {_cause(unknown)}.")

    def _ambiguous(self, unknown: AttemptUnknown) -> Decision | None:
        if self.manifest.safe_to_repeat and self._can_reissue(unknown):
            return self._reissue(unknown)
        return self._dispose(_cause(unknown))

    def _dispose(self, cause: str) -> Decision | None:
        step, node = self.step, self.node
        if node.reconcile:
            finding = step.finished.get("reconcile")
            if finding is None:
                return self._reconcile()
            if finding.status == "succeeded":
                if finding.conclusion["done"]:
                    return self._succeed(finding.conclusion["value"])
                if step.interrupted:
                    return self._cancel()
                if self._made("reconciled") < MAX_REISSUES:
                    return self._schedule("reconciled")
        last = self.attempts.outcome
        is_refused = isinstance(last, AttemptFailed) and last.after_doubt
        # `on_unknown` is the author's word about one lost answer, and not about every write of a whole fleet.
        on_unknown = (
            "hold" if isinstance(last, AttemptUnknown) and last.cause == "restored" else node.on_unknown
        )
        if on_unknown == "retry" and self._made("accepted") < MAX_REISSUES and not is_refused:
            return self._after_pause(self._asked_pause_ms(), "accepted")
        message = f"The write may or may not have taken effect. {cause}."
        error = unknown_failure(step.path, self.attempts, message)
        return (
            StepHeld(step.path, "unknown", error) if on_unknown == "hold" else StepFailing(step.path, error)
        )

    def _reconcile(self) -> Decision | None:
        # Looking too early could miss an effect that is still on its way.
        quiet_ms, step = self.attempts.quiet_ms, self.step
        if quiet_ms is None:
            return None
        if not self.attempts.paused:
            asked_ms = self._asked_pause_ms()
            until_ms = self.run.after(asked_ms) if asked_ms else 0
            return Paused(step.path, max(quiet_ms, self.attempts.earlier_quiet_ms, until_ms))
        return open_handler(step, "reconcile", "(reconcile)", {}) if step.rested else None

    def _held(self) -> Decision | None:
        step, resolution = self.step, self.step.resolution
        if resolution is None:
            if not step.abandoned:
                return None
            error = Failure(step.path, UNKNOWN, "The run was cancelled while this write was unknown.")
            return StepEnded(step.path, "unknown", error=error)
        if resolution.how == "value":
            return self._succeed(resolution.value)
        if resolution.how == "retry":
            return self._cancel() if step.interrupted else self._schedule("operator")
        error = unknown_failure(step.path, self.attempts, "An operator failed this write.", released=True)
        return StepFailing(step.path, error)

    def _can_reissue(self, unknown: AttemptUnknown) -> bool:
        if unknown.cause == "lost":
            return self._made("lost") < MAX_REISSUES
        # A gateway's passing error must not need an operator just because the step has no `retry`.
        return self._has_tries() or (unknown.cause == "error" and not self._made("retry"))

    def _reissue(self, unknown: AttemptUnknown) -> Decision | None:
        return self._schedule("lost") if unknown.cause == "lost" else self._retry(None)

    def _retry(self, retry_after_ms: int | None) -> Decision | None:
        pause_ms = retry_pause_ms(self.node.retry, self._made("retry") + 1, retry_after_ms)
        return self._after_pause(max(pause_ms, self._asked_pause_ms()), "retry")

    def _after_pause(self, pause_ms: int, reason: AttemptReason) -> Decision | None:
        if pause_ms and not self.attempts.paused:
            return Paused(self.step.path, self.run.after(pause_ms))
        is_over = pause_ms == 0 or self.step.rested or self.step.pause_ms is None
        return self._schedule(reason) if is_over else None

    def _asked_pause_ms(self) -> int:
        """How long the other side asked to be left alone, which no `max` shortens."""
        last = self.attempts.outcome
        if isinstance(last, AttemptUnknown) or (isinstance(last, AttemptFailed) and last.waits_in_full):
            return last.retry_after_ms or 0
        return 0

    def _made(self, reason: AttemptReason) -> int:
        return self.attempts.reasons.get(reason, 0)

    def _has_tries(self) -> bool:
        return 1 + self._made("retry") < self.node.retry.attempts

    def _in_doubt(self) -> bool:
        return self.attempts.doubt and self.manifest.effect == "write"

    def _may_stop(self) -> bool:
        return self.step.interrupted is not None and not self._in_doubt()

    def _schedule(self, reason: AttemptReason) -> AttemptScheduled:
        return schedule_attempt(self.step, self.node, reason)

    def _succeed(self, value: Value) -> StepEnded:
        return StepEnded(self.step.path, value=value, undoable=bool(self.node.undo))

    def _cancel(self) -> StepEnded:
        return StepEnded(self.step.path, "cancelled")

    def _fail(self, code: str, message: str, details: Value = None) -> StepFailing:
        return StepFailing(self.step.path, Failure(self.step.path, code, message, details))


def schedule_attempt(step: Step, node: nodes.Action, reason: AttemptReason) -> AttemptScheduled:
    assert step.attempts is not None
    return AttemptScheduled(step.path, step.attempts.number + 1, reason, node.connection)


def _cause(unknown: AttemptUnknown) -> str:
    cause = f"It ended with {unknown.code}" if unknown.code else _CAUSES[unknown.cause]
    cause += f" by {unknown.by}" if unknown.by else ""
    return f"{cause}: {unknown.message.rstrip('.')}" if unknown.message else cause
