"""The command that holds runs before their next step, and lets them go again."""

from typing import TYPE_CHECKING, Annotated

import typer

from workfile_celery.cli import selecting
from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import print_json, say
from workfile_celery.cli.selecting import (
    OptionalRun,
    Yes,
    with_selectors,
)

if TYPE_CHECKING:
    from workfile_celery.client.selection import Selector


@with_selectors
def suspend(
    selector: "Selector",
    run: OptionalRun = None,
    resume: Annotated[bool, typer.Option("--resume", help="Let suspended runs go on.")] = False,
    yes: Yes = False,
    json: JsonFlag = False,
) -> int:
    """Hold a run, or many, before the next step. Their children are held too, and nothing is lost meanwhile.

    Example: workfile suspend --workflow orders --yes
    """
    from workfile_celery.cli import following
    from workfile_celery.client import bulk, runs
    from workfile_celery.client.fleet_operations import FleetOperations

    with open_session() as session:
        operations = FleetOperations(session, starts_fleet=False)
        if run is None:
            changes = bulk.set_suspended(operations, selector, not resume, apply=yes)
            verb = "resume" if resume else "suspend"
            return selecting.report(session, changes, verb, applied=yes, json=json)
        if not operations.set_suspended(run, not resume):
            raise runs.has_ended(run)
        view = following.see_through(session, run)
    say(following.verdict(view))
    if not resume and (working := [each.path for each in view.steps if each.waits_for == "its result"]):
        say(f"Attempts that had begun will finish: {', '.join(working)}.")
    if json:
        print_json(view)
    return 0
