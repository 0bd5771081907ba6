"""The table of commands, and the one place where a refusal becomes a message and an exit code."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from workfile_celery.cli import author, deploy, fleet, importing, inspect, repair, run
from workfile_celery.cli.output import INTERRUPTED, REFUSED, print_refusal, use_utf8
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
    "Run": [run.run, run.emit, run.trigger, run.backfill],
    "Deploy": [deploy.deploy, deploy.workflows, deploy.pause, deploy.resume, deploy.rollback, deploy.archive],
    "Inspect": [inspect.runs, inspect.show, inspect.history, inspect.replay, inspect.events, inspect.queues],
    "Repair": [repair.cancel, repair.resolve, repair.retry, repair.restored, repair.doctor],
    "Fleet": [fleet.dev, fleet.worker, fleet.beat, fleet.serve, fleet.flower, fleet.health],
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
    use_utf8()
    as_json = "--json" in sys.argv[1:]
    try:
        code = app(prog_name="workfile", standalone_mode=False)
        sys.stdout.flush()
    except WorkfileError as refusal:
        print_refusal(refusal, as_json=as_json)
        code = REFUSED
    except (typer.Abort, KeyboardInterrupt):
        code = INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again when it exits.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    except _Misuse as misuse:
        # With no arguments, the help has been printed.
        if len(sys.argv) > 1:
            cause = misuse.format_message().replace("Value error, ", "")
            ending = "" if cause.endswith((".", "?")) else "."
            print_refusal(WorkfileError("usage", f"{cause}{ending} See --help."), as_json=as_json)
        code = REFUSED
    sys.exit(code)
