"""A run, as a program holds it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import UNSET

from workfile_celery.client import arguments, runs
from workfile_celery.client.migrating import MigrationRequest, Move
from workfile_celery.client.operations import How, Operations
from workfile_celery.client.reports import ErrorInfo, Retry, RunInfo, StepInfo, as_python
from workfile_celery.client.standing import StandingWrite
from workfile_celery.engine.state import Status
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.runtime.views import ENDED, Hold, RunSummary


class RunFailed(WorkfileError):
    """The run failed, with `error` as `{step, code, message, details}`, or it was cancelled."""

    def __init__(self, run_id: str, status: str, error: ErrorInfo | None) -> None:
        if error is None:
            super().__init__("run.cancelled", f"Run {run_id} was cancelled.")
        else:
            super().__init__(error["code"], f"Run {run_id} failed at {error['step']}: {error['message']}")
        self.run_id = run_id
        self.status = status
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.run_id, self.status, self.error)


def result_of(run: RunSummary, waited_s: float | None) -> Any:
    if run.status == "succeeded":
        return as_python(run.outputs)
    if run.status in ENDED:
        raise RunFailed(run.id, run.status, as_python(run.error))
    raise TimeoutError(f"Run {run.id} is still {run.status} after {waited_s} s. {run.note or ''}".rstrip())


class Run:
    """A handle on a run. Each method asks anew, and `id` is all that it keeps."""

    def __init__(self, operations: Operations, id: str) -> None:
        self._operations = operations
        self.id = id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def status(self) -> Status:
        """One of queued, running, waiting, held, suspended, succeeded, failed and cancelled."""
        return self._operations.summary(self.id).status

    def info(self) -> RunInfo:
        """Return the run as a list of runs has it."""
        return RunInfo.of(self._operations.summary(self.id))

    def result(self, timeout: float | timedelta | None = None) -> Any:
        """Wait for the run to end, and return its outputs, with sensitive values withheld.

        Raises `RunFailed`, or `TimeoutError` after `timeout` seconds. A held run has not ended: an operator
        or a late result can still finish it. The run goes on whether or not anyone waits.
        """
        timeout_s = arguments.seconds(timeout)
        return result_of(self._operations.wait(self.id, timeout_s), timeout_s)

    def steps(self) -> tuple[StepInfo, ...]:
        """Return the steps that have started, in that order."""
        return tuple(map(StepInfo.of, self._operations.view(self.id).steps))

    def holds(self) -> tuple[Hold, ...]:
        """Return the steps that wait for an operator, and why each does."""
        return tuple(self._operations.view(self.id).held)

    def in_doubt(self) -> list[ErrorInfo]:
        """Return the writes that may have taken effect, each as `{step, code, message, details}`."""
        return list(map(as_python, self._operations.view(self.id).in_doubt))

    def standing_writes(self) -> tuple[StandingWrite, ...]:
        """Return the writes of the run and its children that no undo has taken back."""
        return tuple(self._operations.standing_writes(self.id))

    def cancel(self, *, undo: bool = True) -> tuple[StandingWrite, ...] | None:
        """Ask the run to stop and undo its steps. It does nothing to a run that has ended.

        With `undo=False` no undo begins, and it returns the writes that are left standing.
        """
        if type(undo) is not bool:
            raise WorkfileError("usage", f"undo must be True or False, not {undo!r}.")
        self._operations.cancel(self.id, undo)
        return None if undo else self.standing_writes()

    def suspend(self) -> None:
        """Hold the run and its children before their next step. Raises if it has ended."""
        if not self._operations.set_suspended(self.id, True):
            raise runs.has_ended(self.id)

    def resume(self) -> None:
        """Let a suspended run and its children go on. Raises if it has ended."""
        if not self._operations.set_suspended(self.id, False):
            raise runs.has_ended(self.id)

    def migrate(
        self,
        *,
        to: int | None = None,
        rename: Mapping[str, str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        preview: bool = False,
    ) -> Move:
        """Move the run in place to the version `to`, by default the active one. Raises if it does not fit.

        `rename` maps the old names of steps to their new ones, and `inputs` has those that the version adds.
        A `preview` moves nothing, and returns the verdict even if that is a refusal.
        """
        request, apply = MigrationRequest.of(to, rename, inputs), not arguments.flag(preview, "preview")
        [move] = self._operations.migrate([self._operations.summary(self.id)], request, apply)
        return move.accepted() if apply else move

    def abandon(self, path: str, *, attempt: int | None = None) -> None:
        """Give up on an attempt that hangs: it becomes ambiguous, and its slot is freed if the pool allows.

        Without `attempt`, it is the step's latest that a worker is running.
        """
        self._operations.abandon(self.id, path, attempt)

    def resolve(
        self,
        path: str,
        *,
        value: Any = UNSET,
        retry: bool = False,
        fail: bool = False,
        hold: int | None = None,
    ) -> None:
        """Settle a held step: it succeeded with `value`, had no effect and may `retry`, or is to `fail`.

        With the `hold` of one of `holds()`, it refuses a step that has been held again since.
        """
        if (value is not UNSET) + arguments.flag(retry, "retry") + arguments.flag(fail, "fail") != 1:
            raise WorkfileError("usage", "Give exactly one of value, retry=True and fail=True.")
        if not isinstance(hold, int | None):
            raise WorkfileError("usage", f"hold must be a whole number, not {hold!r}.")
        how: How = "retry" if retry else "fail" if fail else "value"
        given = None if value is UNSET else arguments.plain(value, "value", "action.output")
        self._operations.resolve(self.id, path, how, given, hold)

    def retry(
        self,
        *,
        from_steps: str | Sequence[str] = (),
        against: str | PathLike[str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        payload: Any = UNSET,
        accept: str | Sequence[str] | None = None,
        force: bool = False,
    ) -> "Retry[Run]":
        """Start a new run that reuses this ended run's results, up to its failed step or `from_steps`.

        `against` is a file to use in place of the run's plan, and `inputs` are laid over the run's own.
        Raises `NeedsForce` if it would repeat a write that `accept` does not name; without `accept`, `force`
        allows them all. A run is retried once, so asking again returns the same retry.
        """
        changed = arguments.plain_inputs(inputs)
        if not isinstance(changed, dict):
            raise WorkfileError("invocation.inputs", "The inputs must be a map from names to values.")
        if payload is not UNSET:
            payload = arguments.plain(payload, "payload", "invocation.trigger")
        request = RetryRequest(arguments.paths(from_steps), inputs=changed, payload=payload)
        file = None if against is None else Path(against)
        accepted = None if accept is None else arguments.paths(accept)
        done = self._operations.retry(self.id, request, file, arguments.flag(force, "force"), accepted)
        assert done.run is not None
        run = Run(self._operations, done.run)
        return Retry(run, done.existed, done.reused, tuple(done.repeats), tuple(done.notes))
