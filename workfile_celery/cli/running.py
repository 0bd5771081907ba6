"""`workfile run`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from workfile_celery.cli.arguments import (
    DATA_HELP,
    JsonFlag,
    check_standard_input,
    input_texts,
    names_a_file,
    open_session,
    read_data,
)
from workfile_celery.cli.output import as_json, print_json, say
from workfile_celery.errors import WorkfileError


def run(
    target: Annotated[str, typer.Argument(metavar="FILE|NAME", help="A file, or a deployed workflow.")],
    input: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="NAME=VALUE", help="One input, read as its declared type."),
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

    from workfile_celery.cli import watching
    from workfile_celery.client import runs
    from workfile_celery.runtime.progress import Progress
    from workfile_celery.runtime.starting import Request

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
            run_id = runs.start_file(session, Path(target), request)
        else:
            with _suggesting_a_file(target):
                run_id = runs.start_deployed(session, target, request)
        if detach:
            watching.note_if_unattended(session)
            print(as_json(Progress(session.runtime, run_id).refresh()) if json else run_id)
            return 0
        view = watching.watch(session, run_id)
        if json:
            print_json(view)
        elif view.status == "succeeded":
            print(as_json(view.outputs, indent=2), flush=True)
        say(watching.verdict(view))
        return watching.exit_code(view)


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
