"""What a client tells a program about runs: frozen values, with sensitive parts withheld."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Self, TypedDict, TypeVar

from workfile_celery.client.retries import RepeatedWrite
from workfile_celery.engine.decisions import Outcome
from workfile_celery.engine.state import Status
from workfile_celery.plan import times
from workfile_celery.plan.labels import Labels
from workfile_celery.plan.typed import TIMES, to_python
from workfile_celery.runtime.views import RunSummary, StepProgress, StepView

# A `Run` or an `AsyncRun`.
R = TypeVar("R")


class ErrorInfo(TypedDict):
    step: str
    code: str
    message: str
    details: Any


@dataclass(frozen=True)
class RunInfo:
    """A run at one moment. `note` says why one that should be moving is not."""

    id: str
    workflow: str
    status: Status
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    outputs: Any
    error: ErrorInfo | None
    undo_errors: tuple[ErrorInfo, ...]
    note: str | None
    parent: str | None
    retry_of: str | None
    retried_as: str | None
    labels: Labels = field(default_factory=dict, kw_only=True)
    suspended: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, run: RunSummary) -> Self:
        return cls(
            run.id,
            run.workflow,
            run.status,
            times.parse_timestamp(run.created_at),
            _moment(run.started_at),
            _moment(run.ended_at),
            as_python(run.outputs),
            as_python(run.error),
            tuple(as_python(run.undo_errors)),
            run.note,
            run.parent,
            run.retry_of,
            run.retried_as,
            labels=run.labels,
            suspended=run.suspended,
        )


@dataclass(frozen=True)
class ProgressInfo:
    """What an attempt last told `ctx.progress`. `percent` is rounded down, and None without a total."""

    done: float | None
    total: float | None
    percent: int | None
    message: str | None
    attempt: int
    at: datetime

    @classmethod
    def of(cls, told: StepProgress) -> Self:
        return cls(
            told.done, told.total, told.percent, told.message, told.attempt, times.parse_timestamp(told.at)
        )


@dataclass(frozen=True)
class StepInfo:
    """A step at one moment. `outcome` is None while it is under way, and `child` is a run's id."""

    path: str
    action: str | None
    outcome: Outcome | None
    attempts: int
    started_at: datetime | None
    ended_at: datetime | None
    error: ErrorInfo | None
    waits_for: str | None
    child: str | None
    reused: bool
    progress: ProgressInfo | None
    checkpoint_at: datetime | None

    @classmethod
    def of(cls, step: StepView) -> Self:
        return cls(
            step.path,
            step.action,
            step.outcome,
            step.attempts,
            _moment(step.started_at),
            _moment(step.ended_at),
            as_python(step.error),
            step.waits_for,
            step.child,
            step.reused,
            ProgressInfo.of(step.progress) if step.progress else None,
            _moment(step.checkpoint_at),
        )


@dataclass(frozen=True)
class RunPage:
    """Runs, newest first. `next_cursor` is None on the last page."""

    items: tuple[RunInfo, ...]
    next_cursor: str | None

    def __iter__(self) -> Iterator[RunInfo]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True)
class Delivery(Generic[R]):
    """What became of an event. `run` is None unless the event already has one."""

    disposition: str
    run: R | None
    reason: str | None


@dataclass(frozen=True)
class Retry(Generic[R]):
    """The new `run`, and how many results it `reused`. With `existed`, an earlier retry had started it."""

    run: R
    existed: bool
    reused: int
    repeats: tuple[RepeatedWrite, ...]
    notes: tuple[str, ...]


def as_python(value: Any) -> Any:
    """Return a copy with `Decimal`, `UUID` and `date` objects. Timestamps and durations stay text."""
    return to_python(value, TIMES)


def _moment(text: str | None) -> datetime | None:
    return None if text is None else times.parse_timestamp(text)
