"""The command that moves the fleet to a new secret key."""

from typing import TYPE_CHECKING, Annotated, Final

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import FAILED, print_json, say

if TYPE_CHECKING:
    from workfile_celery.client.rekeying import Rekeyed

_RUNS_NAMED: Final = 10


def rekey(
    check: Annotated[bool, typer.Option("--check", help="Only say what needs an earlier key.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Switch although a key is lost, and with it what it encrypted.")
    ] = False,
    json: JsonFlag = False,
) -> int:
    """Switch the fleet to WORKFILE_SECRET_KEY, and re-encrypt. It exits with 0 once earlier keys can go.

    Example: workfile rekey
    """
    from workfile_celery.client import rekeying
    from workfile_celery.outbox.rekeying import through_outboxes

    with open_session() as session:
        outcome = rekeying.rekey(
            session, check=check, force=force, elsewhere=[through_outboxes(session.project)]
        )
        has_earlier = bool(session.store.codec.keyring.earlier)
    _report(outcome, has_earlier=has_earlier)
    if json:
        print_json(outcome)
    return 0 if outcome.can_drop_earlier_keys and (force or not outcome.unreadable) else FAILED


def _report(outcome: "Rekeyed", *, has_earlier: bool) -> None:
    from workfile_celery.client.rekeying import counted

    if not outcome.in_use:
        say("The fleet encrypts with another key. Once every process has this one, run `workfile rekey`.")
    elif has_earlier or not outcome.unreadable:
        say(f"The fleet encrypts with this WORKFILE_SECRET_KEY, whose id is {outcome.key}.")
    if outcome.rewritten:
        say(f"Values encrypted again: {counted(outcome.rewritten)}.")
    if outcome.unreadable:
        say(f"None of this command's keys opens these values: {counted(outcome.unreadable)}.")
        say("Set WORKFILE_EARLIER_SECRET_KEY to the key that they were stored with.")
    if outcome.left:
        say(f"Values that need an earlier key: {counted(outcome.left)}.")
    if runs := outcome.runs_with_links:
        more = f" and {len(runs) - _RUNS_NAMED} more" * (len(runs) > _RUNS_NAMED)
        say(f"These runs wait on links that an earlier key signed: {', '.join(runs[:_RUNS_NAMED])}{more}.")
        say("Those links stop working when `workfile serve` no longer has that key.")
    if has_earlier and outcome.can_drop_earlier_keys:
        say("Nothing needs WORKFILE_EARLIER_SECRET_KEY any more. Remove it from every process.")
    elif has_earlier:
        say("Keep WORKFILE_EARLIER_SECRET_KEY, and run `workfile rekey` again later.")
    elif outcome.in_use and not outcome.unreadable:
        say("It opens every stored value. No WORKFILE_EARLIER_SECRET_KEY is set, so nothing was rewritten.")
