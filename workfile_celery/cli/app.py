"""The table of commands."""

import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from workfile_celery.cli import (
    abandoning,
    author,
    deploy,
    erasing,
    files,
    fleet,
    importing,
    inspect,
    migrating,
    moving,
    rekeying,
    repair,
    reporting,
    run,
    suspending,
)
from workfile_celery.cli.exits import run_and_exit
from workfile_celery.cli.output import INTERRUPTED, REFUSED
from workfile_celery.errors import WorkfileError

# Click's UsageError, which typer has its own copy of in later versions, and names in none.
_Misuse: Any = typer.BadParameter.__base__

_PANELS: dict[str, list[Callable[..., object]]] = {
    "Author": [
        author.init,
        author.validate,
        author.test,
        author.plan,
        author.graph,
        author.connectors,
        author.schedule,
        author.schema,
        author.explain,
    ],
    "Deploy": [
        deploy.deploy,
        deploy.workflows,
        deploy.pause,
        deploy.resume,
        deploy.rollback,
        deploy.complete,
        deploy.archive,
    ],
    "Run": [run.run, run.emit, run.trigger, run.backfill, files.download],
    "Inspect": [
        inspect.runs,
        inspect.show,
        inspect.history,
        inspect.replay,
        inspect.events,
        inspect.queues,
        reporting.export,
        reporting.stats,
    ],
    "Repair": [
        suspending.suspend,
        migrating.migrate,
        repair.cancel,
        abandoning.abandon,
        repair.resolve,
        repair.retry,
        erasing.erase,
        erasing.erasures,
        repair.restored,
        repair.doctor,
    ],
    "Fleet": [
        fleet.dev,
        fleet.worker,
        fleet.beat,
        moving.mover,
        fleet.serve,
        fleet.flower,
        fleet.health,
        rekeying.rekey,
    ],
}

app = typer.Typer(
    name="workfile",
    help="Durable, typed workflows on Celery and Redis.\n\nExample: workfile init shop",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)
app.add_typer(importing.import_app, rich_help_panel="Author")
app.add_typer(fleet.keys_app, rich_help_panel="Fleet")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"workfile-celery {version('workfile-celery')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


def run_command_line() -> NoReturn:
    run_and_exit(_run_app)


def _run_app() -> int | None:
    try:
        code: int | None = app(prog_name="workfile", standalone_mode=False)
    except typer.Abort:
        return INTERRUPTED
    except _Misuse as misuse:
        # With no arguments, the help has been printed.
        if len(sys.argv) <= 1:
            return REFUSED
        cause = misuse.format_message().replace("Value error, ", "")
        ending = "" if cause.endswith((".", "?")) else "."
        raise WorkfileError("usage", f"{cause}{ending} See --help.") from None
    return code
