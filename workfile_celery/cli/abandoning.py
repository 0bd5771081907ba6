"""The command that gives up on an attempt."""

from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, RunId, open_session
from workfile_celery.cli.output import print_json, say


def abandon(
    run: RunId,
    path: Annotated[str, typer.Argument(metavar="PATH", help="The step's path.")],
    attempt: Annotated[
        int | None, typer.Option(min=1, help="By default, the latest that a worker is running.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Give up on an attempt that hangs. It becomes ambiguous, and its slot is freed if the pool allows.

    Example: workfile abandon 0b6f9c1e-5d1c-4c47-9d0e-3f6b1a7c2e55 charge
    """
    from workfile_celery.cli import following
    from workfile_celery.client import runs
    from workfile_celery.runtime.views.progress import Progress

    with open_session() as session:
        number = runs.abandon(session, run, path, attempt)
        view = Progress(session.runtime, run).refresh()
    say(f"Attempt {number} of {path} is abandoned. What it did so far is not undone.")
    say(following.verdict(view))
    if json:
        print_json(view)
