"""What a call to an action means: a result, a definite failure, or neither."""

import logging
from dataclasses import dataclass
from typing import Any, Final

from workfile_celery.engine.inputs import (
    AttemptFailed,
    AttemptOutcome,
    AttemptSucceeded,
    AttemptUnknown,
    AttemptWithdrawn,
)
from workfile_celery.plan import times
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.manifest import ActionManifest
from workfile_celery.plan.types import JSON
from workfile_celery.plan.values import Fault, Value, check_size
from workfile_celery.runtime.claims import Work
from workfile_celery.runtime.scrubbing import Scrubber
from workfile_celery.sdk import ActionError, UnknownOutcome
from workfile_celery.sdk.errors import Deferred
from workfile_celery.sdk.faults import is_connection_fault
from workfile_celery.store.messages import AttemptRef

_LONGEST_MESSAGE: Final = 4_000


@dataclass(frozen=True)
class Outcomes:
    ref: AttemptRef
    manifest: ActionManifest
    work: Work
    scrubber: Scrubber
    log: "logging.LoggerAdapter[Any] | logging.Logger"
    lease_ms: int

    def returned(self, result: Value) -> AttemptOutcome:
        try:
            check_size(result, self.work.limits.value_bytes)
            value = self.scrubber.data(self.work.check_output(result))
        except Fault as fault:
            return self._failed(fault.code, f"{self.manifest.name} returned too much. {fault.message}")
        except Mismatch as mismatch:
            return self._failed(
                "action.output", mismatch.describe(f"The result of {self.manifest.name}: result")
            )
        return AttemptSucceeded(self.ref.step, self.ref.attempt, value)

    def interrupted(self, *, lost: bool) -> AttemptUnknown:
        cause: Final = "lost" if lost else "timeout"
        return AttemptUnknown(self.ref.step, self.ref.attempt, cause, quiet_in_ms=self.lease_ms)

    def raised(self, error: BaseException) -> AttemptOutcome:
        if isinstance(error, ActionError):
            retry_after_ms = None if error.retry_after is None else times.to_ms(error.retry_after)
            return self._failed(
                error.code, error.message, self._details(error), error.retryable, retry_after_ms
            )
        if isinstance(error, Deferred):
            return AttemptWithdrawn(self.ref.step, self.ref.attempt, error.until_ms)
        if isinstance(error, UnknownOutcome):
            return self._unknown(error.message)
        self.log.error("%s raised an exception.", self.manifest.name, exc_info=error)
        if self.manifest.effect == "write" and is_connection_fault(error):
            return self._unknown(_describe(error))
        return self._failed("action.error", _describe(error), retryable=self.manifest.safe_to_repeat)

    def _details(self, error: ActionError) -> Value:
        try:
            check_size(error.details, self.work.limits.value_bytes)
            conformer(JSON)(error.details)
        except (Fault, Mismatch) as problem:
            return {"dropped": str(problem)}
        return self.scrubber.details(error.details) if self.scrubber else error.details

    def _failed(
        self,
        code: str,
        message: str,
        details: Value = None,
        retryable: bool = False,
        retry_after_ms: int | None = None,
    ) -> AttemptFailed:
        code = code.encode(errors="replace").decode()[:_LONGEST_MESSAGE]
        ref = self.ref
        return AttemptFailed(
            ref.step, ref.attempt, code, self._text(message), details, retryable, retry_after_ms
        )

    def _unknown(self, message: str) -> AttemptUnknown:
        return AttemptUnknown(self.ref.step, self.ref.attempt, "reported", self._text(message), self.lease_ms)

    def _text(self, message: str) -> str:
        # Scrubbed before it is cut to length, or the cut could leave half a secret unrecognised.
        text = self.scrubber.text(message[: 16 * _LONGEST_MESSAGE])
        return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "..."


def _describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__
