"""What a test in Python is told of its runs."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from workfile_celery.testing.judging import Standing
from workfile_celery.testing.mocks import as_python
from workfile_celery.testing.outline import Outline, shown
from workfile_celery.testing.record import Progress, Record, SentTask, picker
from workfile_celery.testing.reports import trace_text

if TYPE_CHECKING:
    from workfile_celery.client.handle import Run


class SentEvent(NamedTuple):
    name: str
    payload: Any


@dataclass(frozen=True)
class Started:
    """A run that a client, an outbox or an event started. `entry` and `payload` are those of its trigger."""

    id: str
    workflow: str
    inputs: Any
    entry: str | None
    payload: Any
    run: "Run" = field(repr=False, compare=False)


@dataclass(frozen=True)
class Result:
    """`steps` maps each step path to its outcome. Sensitive values are given as they are.

    `events` are those that its actions published, and `tasks` the Celery tasks that its real actions sent.
    `exceptions` are what those raised, whether or not the run then failed. `progress` has each last report.
    """

    status: str
    outputs: Any = field(repr=False)
    error: dict[str, Any] | None = field(repr=False)
    steps: dict[str, str]
    elapsed: timedelta
    trace: str = field(repr=False)
    events: list[SentEvent] = field(repr=False)
    tasks: list[SentTask] = field(repr=False)
    exceptions: list[BaseException] = field(repr=False)
    progress: dict[str, Progress] = field(repr=False)
    _record: Record = field(repr=False)
    _outline: Outline = field(repr=False)

    def calls(self, key: str) -> list[dict[str, Any]]:
        """The arguments of each attempt of a step or an action."""
        if (named := self._outline.selector(key)) is None:
            raise KeyError(f"The workflow has no step or action {key}.")
        return [
            as_python(call.arguments) for call in picker(self._record.calls)(self._outline.at_work(named))
        ]


def result_of(standing: Standing, record: Record, outline: Outline, start_ms: int) -> Result:
    return Result(
        standing.status,
        as_python(standing.outputs),
        as_python(standing.error),
        {shown(path): step.outcome for path, step in record.steps.items()},
        timedelta(milliseconds=standing.elapsed_ms),
        trace_text(record.lines(start_ms)),
        [SentEvent(event.name, as_python(event.payload)) for event in record.events],
        list(record.tasks),
        [raised.error for raised in record.raised],
        {shown(path): kept.progress for path, kept in record.kept.items() if kept.progress},
        record,
        outline,
    )
