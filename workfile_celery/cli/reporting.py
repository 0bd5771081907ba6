"""Commands that report on many runs at once."""

from typing import TYPE_CHECKING, Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import FAILED, print_json, print_json_line, print_table, say
from workfile_celery.cli.selecting import (
    OptionalRun,
    with_selectors,
)

if TYPE_CHECKING:
    from workfile_celery.client.selection import Selector
    from workfile_celery.runtime.views.stats import StepStats, WorkflowStats

_TIMES = ("fail rate", "p50", "p95", "max")
_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))


@with_selectors
def export(
    selector: "Selector",
    run: OptionalRun = None,
    no_history: Annotated[bool, typer.Option("--no-history", help="Leave the journals out.")] = False,
    json: JsonFlag = False,
) -> int:
    """Write runs as JSON Lines, newest first, each with its steps and its history.

    Example: workfile export --workflow orders --since 30d > orders.jsonl
    """
    from workfile_celery.client.exporting import record_of, records_of
    from workfile_celery.client.selection import select

    written = partial = 0
    with open_session() as session:
        if run is not None:
            print_json_line(record_of(session, run, with_history=not no_history))
            return 0
        for record in records_of(session, select(session, selector), with_history=not no_history):
            print_json_line(record)
            written, partial = written + 1, partial + record["newer_format"]
    say(f"Runs exported: {written}.")
    if partial:
        say(f"A later release stored {partial} of them, which lack their data. Upgrade workfile-celery here.")
    return FAILED if partial else 0


@with_selectors
def stats(
    selector: "Selector",
    json: JsonFlag = False,
) -> None:
    """Show counts, failure rates and durations, by workflow and by step.

    Example: workfile stats --workflow orders --since 7d
    """
    from workfile_celery.client import stats

    with open_session() as session:
        found = stats.stats(session, selector)
    if json:
        print_json(found)
        return
    if not found:
        say("No runs.")
        return
    print_table(
        ("workflow", "runs", "unfinished", "succeeded", "failed", "cancelled", *_TIMES),
        ((w.workflow, w.runs, w.unfinished, w.succeeded, w.failed, w.cancelled, *_times(w)) for w in found),
    )
    steps = [(each.workflow, s) for each in found for s in each.steps]
    if steps:
        print()
        print_table(
            ("workflow", "step", "count", "failed", "recovered", "skipped", *_TIMES),
            ((name, s.step, s.count, s.failed, s.recovered, s.skipped, *_times(s)) for name, s in steps),
        )


def _times(of: "WorkflowStats | StepStats") -> list[str | None]:
    rate, took = of.failure_rate, of.duration
    # A single failure must not be rounded away.
    shown = None if rate is None else "<0.1%" if 0 < rate < 0.001 else f"{rate:.1%}"
    return [shown, *(map(_span, (took.p50_ms, took.p95_ms, took.max_ms)) if took else [None] * 3)]


def _span(ms: int) -> str:
    return next((f"{ms / size:.1f}{unit}" for unit, size in _UNITS_MS if ms >= size), f"{ms}ms")
