"""Commands that show what admission did with a workflow's events, and what it still holds."""

import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.deploying import WorkflowName
from workfile_celery.cli.output import as_json, print_json, print_table, say

if TYPE_CHECKING:
    from workfile_celery.store.lines import Lines

_RUNS_NAMED = 3


def events(
    name: WorkflowName,
    id: Annotated[str | None, typer.Option(metavar="KEY", help="Only those with this id.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=sys.maxsize, help="At most this many.")] = 1000,
    json: JsonFlag = False,
) -> None:
    """Show what became of each event and why, newest first.

    Example: workfile events orders --id evt_1
    """
    from workfile_celery.store import deployments, receipts

    with open_session() as session:
        deployment = deployments.load(session.store, name, with_secrets=False)
        matching = (r for r in receipts.newest_first(session.store, deployment.id) if id in (None, r.id))
        found = list(itertools.islice(matching, limit))
        if next(matching, None):
            say(f"These are the newest {limit}; raise --limit for more.")
    if json:
        print_json(found)
    elif found:
        rows = (
            (
                r.received_at,
                r.entry,
                r.id,
                r.disposition,
                r.run,
                r.reason or ("It waits." if r.pending else None),
            )
            for r in found
        )
        print_table(("received", "entry", "id", "disposition", "run", "reason"), rows)
    else:
        say("No events.")


def queues(
    name: WorkflowName,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="At most this many of each kind.")] = 1000,
    json: JsonFlag = False,
) -> None:
    """Show who holds and who waits on each key, and the open batches.

    Example: workfile queues orders
    """
    from workfile_celery.store import deployments
    from workfile_celery.store.lines import read_lines

    with open_session() as session:
        lines = read_lines(session.store, deployments.load(session.store, name, with_secrets=False), limit)
    if lines.key_count > limit:
        say(f"These are {limit} of {lines.key_count} keys; raise --limit for more.")
    if json:
        print_json(lines)
        return
    say(
        f"{name} is {lines.state}. Runs started: {lines.running}; queued: {lines.queued}. "
        f"Events kept: {lines.kept_events}. Closed batches and bursts: {lines.closed_groups}."
    )
    if lines.problem:
        say(lines.problem)
    if rows := list(_rows(lines)):
        print_table(("kind", "key", "holder", "waiting"), rows)


def _rows(lines: "Lines") -> Iterator[tuple[object, ...]]:
    slots = [lines.concurrency] if lines.concurrency.waiting else []
    for kind, of_kind in (("queue", lines.keys), ("throttle", lines.throttles), ("concurrency", slots)):
        for line in of_kind:
            more = f" and {line.waiting_count - _RUNS_NAMED} more" if line.waiting_count > _RUNS_NAMED else ""
            waiting = ", ".join(line.waiting[:_RUNS_NAMED]) + more
            yield kind, None if line.key is None else as_json(line.key), line.holder, waiting or None
    for kind, groups in (("batch", lines.batches), ("debounce", lines.debounces)):
        for group in groups:
            until = group.closes_at or "it is full"
            waiting = f"{group.events} event{'s' * (group.events != 1)} of {group.entry}, until {until}"
            yield kind, None if group.key is None else as_json(group.key), None, waiting
