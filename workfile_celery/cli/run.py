"""Commands that start runs, or send the events that do."""

import collections
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, TypeAlias

import typer

from workfile_celery.cli import files
from workfile_celery.cli.arguments import (
    DATA_HELP,
    TIME_HELP,
    EntryOption,
    JsonFlag,
    WorkflowName,
    check_standard_input,
    input_texts,
    names_a_file,
    open_session,
    read_data,
)
from workfile_celery.cli.output import FAILED, HELD, REFUSED, as_json, print_json, print_json_line, safe, say
from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.client.session import Session
    from workfile_celery.runtime.starting import Request
    from workfile_celery.store.receipts import Receipt
    from workfile_triggers.admission import Incoming

Wait: TypeAlias = Annotated[bool, typer.Option("--wait", help="Wait for the runs to end.")]
_LARGEST_FILE_BYTES: Final = 2**30


def run(
    target: Annotated[str, typer.Argument(metavar="FILE|NAME", help="A file, or a deployed workflow.")],
    input: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="NAME=VALUE",
            help="One input, read as its declared type. A file is its path.",
        ),
    ] = None,
    inputs: Annotated[str | None, typer.Option(metavar="JSON", help=f"All inputs: {DATA_HELP}")] = None,
    entry: Annotated[str | None, typer.Option(help="The trigger entry, by its payload's name.")] = None,
    payload: Annotated[str | None, typer.Option(metavar="JSON", help=f"Its payload: {DATA_HELP}")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Simulate writes, and skip waits.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Print the run's id and do not wait.")] = False,
    json: JsonFlag = False,
) -> int:
    """Start a run, show its progress, and print its outputs.

    Example: workfile run report.yaml -i day=2026-01-31
    """
    from msgspec import UNSET

    from workfile_celery.cli import following
    from workfile_celery.client import naming, runs
    from workfile_celery.client.catalog import deployment_catalog
    from workfile_celery.project.workflow_files import plan_of
    from workfile_celery.runtime import starting
    from workfile_celery.runtime.starting import Request
    from workfile_celery.runtime.views.progress import Progress

    check_standard_input(inputs, payload)
    with open_session() as session:
        limits = session.project.limits
        request = Request(
            inputs={} if inputs is None else read_data(inputs, "--inputs", limits),
            input_texts=input_texts(input),
            entry=entry,
            payload=UNSET if payload is None else read_data(payload, "--payload", limits),
            dry_run=dry_run,
        )
        if names_a_file(target):
            plan = plan_of(session.project, Path(target), deployment_catalog(session))
            digest = starting.register(session.runtime, plan)
            run_id = runs.start_plan(session, digest, _with_files(session, digest, request, input))
        else:
            with _suggesting_a_file(target):
                name = naming.listed_name(session, target)
                if input:
                    request = _with_files(
                        session, runs.as_deployed(session, name, request)[0], request, input
                    )
                run_id = runs.start_deployed(session, name, request)
        if detach:
            following.note_if_unattended(session)
            print(as_json(Progress(session.runtime, run_id).refresh()) if json else run_id)
            return 0
        view = following.watch(session, run_id)
        if json:
            print_json(view)
        elif view.status == "succeeded":
            print(as_json(view.outputs, indent=2), flush=True)
        say(following.verdict(view))
        return following.exit_code(view)


def _with_files(session: "Session", digest: str, request: "Request", input: list[str] | None) -> "Request":
    session.runtime.programs.check_equipped(digest)
    uploads, texts = files.uploaded(session, session.runtime.programs.plan(digest).workflow, input)
    if not uploads or not isinstance(request.inputs, dict):
        return request
    return replace(request, inputs=request.inputs | uploads, input_texts=texts)


@contextmanager
def _suggesting_a_file(name: str) -> Iterator[None]:
    from workfile_celery.formats.files import SUFFIXES

    try:
        yield
    except WorkfileError as refusal:
        file = next(filter(os.path.isfile, (name + suffix for suffix in SUFFIXES)), None)
        if refusal.code != "workflow.not_found" or file is None:
            raise
        raise WorkfileError(refusal.code, f"{refusal.message} To run the file, name it: {file}") from None


def emit(
    event: Annotated[str, typer.Argument(help="The event's name.")],
    payload: Annotated[str | None, typer.Option(metavar="JSON", help=DATA_HELP)] = None,
    id: Annotated[
        str | None, typer.Option(metavar="KEY", help="An id seen before publishes nothing.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Send it to this run only.")] = None,
    step: Annotated[str | None, typer.Option(metavar="PATH", help="Only if this step waits for it.")] = None,
    digest: Annotated[str | None, typer.Option(help="Only if the run follows this plan.")] = None,
    json: JsonFlag = False,
) -> None:
    """Publish an event to triggers and waits, or to one run.

    Example: workfile emit order.shipped --payload '{"order": "A1"}'
    """
    from workfile_celery.cli import following
    from workfile_celery.client import events

    _check_id(id)
    with open_session() as session:
        data = None if payload is None else read_data(payload, "--payload", session.project.limits)
        published = events.emit(session, event, data, id=id, run=run, step=step, digest=digest)
        if run is None:
            following.note_if_unattended(session)
        else:
            following.see_through(session, run)
    if json:
        print_json(published)
    else:
        say("An event with this id was already published." if published.duplicate else f"Published {event}.")


def trigger(
    name: WorkflowName,
    entry: EntryOption = None,
    payload: Annotated[str | None, typer.Option(metavar="JSON", help=f"One event: {DATA_HELP}")] = None,
    jsonl: Annotated[str | None, typer.Option(metavar="FILE", help="An event on each line, or -.")] = None,
    id: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="An id seen before is a duplicate. With --jsonl: KEY:<line>."),
    ] = None,
    wait: Wait = False,
    json: JsonFlag = False,
) -> int:
    """Deliver events through guards, batches and queues, as if the trigger had.

    Example: workfile trigger orders --payload '{"id": "A1"}' --id evt_1
    """
    from workfile_celery.cli.lines import open_lines
    from workfile_triggers.admission import Incoming

    if (payload is None) == (jsonl is None):
        raise WorkfileError("usage", "Give exactly one of --payload and --jsonl.")
    _check_id(id)
    with open_session() as session:
        if payload is not None:
            event = Incoming(read_data(payload, "--payload", session.project.limits), id)
            return _deliver(session, name, entry, [(None, event)], 1, wait=wait, json=json)
        assert jsonl is not None
        with open_lines(jsonl, _LARGEST_FILE_BYTES, session.project.limits) as lines:
            # This first pass also refuses a damaged file before any of it is delivered.
            total = sum(1 for _ in lines)
            events = ((number, _event(number, line, id)) for number, line in lines)
            return _deliver(session, name, entry, events, total, wait=wait, json=json)


def backfill(
    name: WorkflowName,
    from_: Annotated[str, typer.Option("--from", metavar="TIME", help=f"The first time: {TIME_HELP}")],
    to: Annotated[str, typer.Option(metavar="TIME", help="The last time, which is included.")],
    entry: EntryOption = None,
    again: Annotated[bool, typer.Option("--again", help="Also those that were received before.")] = False,
    wait: Wait = False,
    json: JsonFlag = False,
) -> int:
    """Deliver a schedule's past occurrences, oldest first.

    Example: workfile backfill report --from 2026-01-01 --to 2026-01-31T23:59:59Z
    """
    from workfile_celery.client import triggers

    from_ms, to_ms = triggers.time_ms(from_, "--from"), triggers.time_ms(to, "--to")
    with open_session() as session:
        entry, ticks = triggers.backfill(session, name, entry, from_ms, to_ms, again=again)
        return _deliver(
            session, name, entry, [(None, tick) for tick in ticks], len(ticks), wait=wait, json=json
        )


def _check_id(id: str | None) -> None:
    # An unset shell variable would make every later event a duplicate of the first.
    if id is not None and not id.strip():
        raise WorkfileError("usage", "--id is empty.")


def _event(number: int, line: str, id: str | None) -> "Incoming":
    from json import JSONDecodeError

    from workfile_celery.formats.yaml import strict_json
    from workfile_celery.plan.values import Fault
    from workfile_triggers.admission import Incoming

    try:
        line.encode()
    except UnicodeError:
        return Incoming(None, problem=f"Line {number} is not UTF-8.")
    try:
        return Incoming(strict_json(line), None if id is None else f"{id}:{number}")
    except JSONDecodeError:
        problem = f"Line {number} is not JSON."
    except UnicodeError:
        problem = f"Line {number} has half of a surrogate pair, which is not a character."
    except ValueError as error:
        # After the semicolon, Python gives advice to programmers.
        problem = f"Line {number} cannot be read: {str(error).partition(';')[0]}."
    except RecursionError:
        problem = f"Line {number} is nested too deeply."
    except Fault as fault:
        problem = f"Line {number}: {fault.message}"
    return Incoming(None, problem=problem)


def _deliver(
    session: "Session",
    name: str,
    entry: str | None,
    events: "Iterable[tuple[int | None, Incoming]]",
    total: int,
    *,
    wait: bool,
    json: bool,
) -> int:
    from workfile_celery.cli import following
    from workfile_celery.client import triggers, waiting

    # The line numbers of the events that have been read and not yet printed.
    lines: collections.deque[int | None] = collections.deque()

    def noting_lines() -> "Iterator[Incoming]":
        for line, event in events:
            lines.append(line)
            yield event

    received: list[Receipt] = []
    counts: collections.Counter[str] = collections.Counter()
    try:
        for receipt in _with_progress(triggers.deliver(session, name, entry, noting_lines()), total):
            counts[receipt.disposition] += 1
            if wait:
                received.append(receipt)
            else:
                _print(receipt, lines.popleft(), None, json)
    except WorkfileError as refusal:
        if not counts:
            raise
        where = f"Only the first {counts.total()} of {total} events are known to have been delivered."
        raise WorkfileError(refusal.code, f"{refusal.message} {where}") from None
    statuses = set()
    if wait:
        if any(receipt.pending for receipt in received):
            say("Waiting for the events that are paused, batched or debounced.")
        for receipt, line in zip(triggers.settled(session, received), lines, strict=True):
            run = waiting.wait_for(session, receipt.run, None, until_held=True) if receipt.run else None
            status = run.status if run else None
            statuses.add("rejected" if receipt.disposition == "rejected" else status)
            _print(receipt, line, status, json)
    else:
        following.note_if_unattended(session)
    if counts.total() != 1:
        say(", ".join(f"{count} {disposition}" for disposition, count in counts.items()) or "No events.")
    if "rejected" in {*counts, *statuses}:
        return REFUSED
    return FAILED if statuses & {"failed", "cancelled"} else HELD if "held" in statuses else 0


def _with_progress(receipts: "Iterator[Receipt]", total: int) -> "Iterator[Receipt]":
    if total <= 1 or not sys.stderr.isatty():
        yield from receipts
        return
    from rich.console import Console
    from rich.progress import Progress

    # On a terminal the results are printed above the bar; anywhere else they stay on stdout.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(receipts, total=total, description="Delivering")


def _print(receipt: "Receipt", line: int | None, status: str | None, json: bool) -> None:
    if receipt.disposition in ("rejected", "guard_error"):
        say(f"{f'line {line}: ' if line else ''}{receipt.disposition}: {receipt.reason}")
    if json:
        more = {
            "status": status,
            "line": line,
            "id": receipt.id,
            "code": receipt.code,
            "reason": receipt.reason,
        }
        given = {name: value for name, value in more.items() if value is not None}
        print_json_line({"disposition": receipt.disposition, "run": receipt.run} | given)
    else:
        print(safe(" ".join(filter(None, (receipt.disposition, receipt.run, status)))))
