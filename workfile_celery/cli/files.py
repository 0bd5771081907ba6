"""Files on the command line: as inputs, and out of a run's outputs."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workfile_celery.cli.arguments import RunId, input_texts, open_session
from workfile_celery.cli.output import say
from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.client.session import Session
    from workfile_celery.plan.workflow import Workflow
    from workfile_celery.runtime.retrying import RetryRequest


def download(
    run: RunId,
    output: Annotated[
        str | None, typer.Argument(help="Such as report or reports.0. Needed if there are several files.")
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A file to replace, a folder, or - for standard output."),
    ] = None,
) -> None:
    """Save a file that is among a run's outputs, by default here under its own name.

    Example: workfile download RUN report --to report.csv
    """
    from workfile_celery.client import files
    from workfile_celery.runtime import views
    from workfile_celery.runtime.files import StoredContents

    with open_session() as session:
        file = files.output_file(views.summary(session.store, run), output)
        if to == "-":
            files.save(StoredContents(session.store), file, sys.stdout.buffer)
            return
        path = Path(to or ".").expanduser()
        if path.is_dir() or (to or "").endswith("/"):
            # The name may be a server's choice, so it replaces nothing, and is never that of a hidden file.
            path /= "_" + file.name if file.name.startswith((".", "-")) else file.name
            if path.exists() or path.is_symlink():
                raise WorkfileError("usage", f"{path} exists. To replace it, name it with --to.")
        files.save(StoredContents(session.store), file, path)
    say(f"Saved {file.size} bytes to {path}.")


def uploaded(
    session: "Session", workflow: "Workflow", assignments: list[str] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Upload each `-i NAME=PATH` of an input that is a file, and return those inputs and the other texts.

    A list of files takes one `-i` for each.
    """
    from workfile_celery.client import files
    from workfile_celery.expressions.relations import non_null
    from workfile_celery.plan import types
    from workfile_celery.plan.typed import FileText
    from workfile_celery.runtime.files import StoredContents

    inputs: dict[str, Any] = {}
    texts: dict[str, str] = {}
    for assignment in assignments or []:
        [(name, text)] = input_texts([assignment]).items()
        field = workflow.inputs.fields.get(name)
        declared = non_null(types.erase(field.type)) if field else None
        if declared not in (types.FILE, types.ListOf(types.FILE)):
            texts[name] = text
            continue
        if not (path := text.removeprefix("@")):
            raise WorkfileError("usage", f"The input {name} takes the path of a file, and none is given.")
        source, called = (sys.stdin.buffer, name) if path == "-" else (Path(path).expanduser(), path)
        file = FileText.of(files.store(StoredContents(session.store), source, called))
        inputs[name] = file if declared == types.FILE else [*inputs.get(name, []), file]
    return inputs, texts


def for_retry(
    session: "Session", run: str | None, request: "RetryRequest", assignments: list[str] | None
) -> "RetryRequest":
    """Return the request with its files uploaded, as the inputs of the plan that the retry will follow."""
    from workfile_celery.runtime.views.progress import Progress

    workflow = request.against.workflow if request.against else None
    if assignments and run is not None and workflow is None:
        (progress := Progress(session.runtime, run)).refresh()
        created = progress.state.created
        workflow = session.runtime.programs.of(created).workflow if created else None
    if workflow is None:
        return request
    inputs, texts = uploaded(session, workflow, assignments)
    return replace(request, inputs={**request.inputs, **inputs}, input_texts=texts)
