"""Commands that deliver events to a deployed workflow, and `schedule`, which says when some will come."""

import collections
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, TypeAlias

import typer

from workfile_celery.cli.arguments import DATA_HELP, JsonFlag, open_session, origin_of, read_data, read_file
from workfile_celery.cli.deploying import WorkflowName
from workfile_celery.cli.output import FAILED, HELD, REFUSED, print_json, print_json_line, safe, say
from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.client.session import Session
    from workfile_celery.store.receipts import Receipt
    from workfile_triggers.admission import Incoming

Entry: TypeAlias = Annotated[str | None, typer.Option(help="The trigger entry, by its payload's name.")]
Wait: TypeAlias = Annotated[bool, typer.Option("--wait", help="Wait for the runs to end.")]
_TIME_HELP: Final = "RFC 3339, or a date, which means its midnight in UTC."
_LARGEST_FILE_BYTES: Final = 2**30


def trigger(
    name: WorkflowName,
    entry: Entry = None,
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
    from workfile_triggers.admission import Incoming

    if (payload is None) == (jsonl is None):
        raise WorkfileError("usage", "Give exactly one of --payload and --jsonl.")
    if id == "":
        raise WorkfileError("usage", "--id is empty.")
    with open_session() as session:
        if payload is not None:
            event = Incoming(read_data(payload, "--payload", session.project.limits), id)
            return _deliver(session, name, entry, [event], [None], wait=wait, json=json)
        assert jsonl is not None
        lines = _lines(jsonl)
        events = (_event(number, line, id) for number, line in lines)
        return _deliver(session, name, entry, events, [number for number, _ in lines], wait=wait, json=json)


def backfill(
    name: WorkflowName,
    from_: Annotated[str, typer.Option("--from", metavar="TIME", help=f"The first time: {_TIME_HELP}")],
    to: Annotated[str, typer.Option(metavar="TIME", help="The last time, which is included.")],
    entry: Entry = None,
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
        return _deliver(session, name, entry, ticks, [None] * len(ticks), wait=wait, json=json)


def schedule(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A workflow with a schedule.")],
    after: Annotated[str | None, typer.Option(metavar="TIME", help=f"By default, now. {_TIME_HELP}")] = None,
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many.")] = 10,
    entry: Entry = None,
    json: JsonFlag = False,
) -> None:
    """Print the coming occurrences of a file's schedules, in UTC.

    Example: workfile schedule report.yaml --count 3
    """
    from workfile_celery.client import triggers
    from workfile_celery.client.sources import plan_of
    from workfile_celery.plan import times

    after_ms = time.time_ns() // 1_000_000 if after is None else triggers.time_ms(after, "--after")
    with open_session() as session:
        found = triggers.occurrences(session, plan_of(session.project, file), entry, after_ms, count)
    timestamps = [times.timestamp_at(at_ms) for at_ms in found]
    if json:
        print_json(timestamps)
    else:
        print("\n".join(timestamps))


def _lines(name: str) -> list[tuple[int, str]]:
    """The lines that are not blank. Bytes that are not UTF-8 spoil only their own line."""
    from workfile_celery.formats.text import UndecodableText, decode_text, normalise_text

    data = read_file(name, _LARGEST_FILE_BYTES)
    try:
        text = decode_text(data)
    except UndecodableText as problem:
        # UTF-16 or UTF-32, no line of which would read as UTF-8.
        if b"\0" in data[:4]:
            raise WorkfileError(problem.code, f"{origin_of(name)}: {problem.message}") from None
        text = normalise_text(data.decode(errors="surrogateescape"))
    # Files that were joined have a byte order mark where each began.
    lines = (line.removeprefix("\ufeff") for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]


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
    events: "Sequence[Incoming] | Iterator[Incoming]",
    lines: Sequence[int | None],
    *,
    wait: bool,
    json: bool,
) -> int:
    from workfile_celery.cli import watching
    from workfile_celery.client import triggers, waiting

    received: list[Receipt] = []
    try:
        for receipt in _with_progress(triggers.deliver(session, name, entry, events), len(lines)):
            if not wait:
                _print(receipt, lines[len(received)], None, json)
            received.append(receipt)
    except WorkfileError as refusal:
        if not received:
            raise
        where = f"Only the first {len(received)} of {len(lines)} events are known to have been delivered."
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
        watching.note_if_unattended(session)
    counts = collections.Counter(receipt.disposition for receipt in received)
    if len(received) != 1:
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
