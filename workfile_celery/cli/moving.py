"""The command that moves ended runs to the archive."""

from typing import TYPE_CHECKING, Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import FAILED, print_json, say
from workfile_celery.errors import WorkfileError

if TYPE_CHECKING:
    from workfile_celery.store.store import Store


def mover(
    once: Annotated[
        bool, typer.Option("--once", help="Move the runs that have ended, and then stop.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Have the fleet forget its archive. No row is deleted.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --detach: do it.")] = False,
    json: JsonFlag = False,
) -> None:
    """Move ended runs to the archive, as each beat does. Any number may run.

    Example: workfile mover --once
    """
    import signal
    import threading

    from workfile_celery.archive import archive_of
    from workfile_celery.archive.mover import Mover
    from workfile_celery.telemetry import logs

    if (once and detach) or (yes and not detach):
        raise WorkfileError("usage", "Give --once alone, or --detach with or without --yes.")
    with open_session() as session:
        if detach:
            return _detach(session.store, yes, json)
        if archive_of(session.store) is None:
            raise WorkfileError("archive.unset", "Set WORKFILE_ARCHIVE_URL to the database for ended runs.")
        if once:
            return _move_once(session.store, json)
        logs.configure("mover")
        stop = threading.Event()
        for stopping in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stopping, lambda *_: stop.set())
        return Mover(session.store).run(stop)


def _move_once(store: "Store", json: bool) -> None:
    import time

    from workfile_celery.archive.mover import SETTLE_MS, Mover
    from workfile_celery.store import moving

    mover, settled_at = Mover(store), time.monotonic() + SETTLE_MS / 1000
    mover.keep_up()
    moved = mover.move_all()
    while (movers := moving.movers(store)) and movers.waiting and time.monotonic() < settled_at + 1:
        time.sleep(1)
        moved += mover.move_all()
    mover.keep_up()
    movers = moving.movers(store)
    left, problem = (movers.waiting, movers.problem) if movers else (0, None)
    if json:
        print_json({"moved": moved, "waiting": left, "problem": problem})
    else:
        say(f"Runs archived: {moved:,}. Ended runs left in Redis: {left:,}. {problem or ''}".strip())
    raise typer.Exit(FAILED if problem else 0)


def _detach(store: "Store", yes: bool, json: bool) -> None:
    from workfile_celery.store import moving

    movers = moving.movers(store)
    if movers and yes:
        moving.detach(store)
    if json:
        print_json({"archive": movers and movers.address, "detached": bool(movers and yes)})
    elif movers is None:
        say("This fleet has no archive.")
    elif yes:
        say(f"The fleet has forgotten the archive at {movers.address}.")
    else:
        say(
            f"The runs in the archive at {movers.address} would no longer be listed or shown, and the blobs "
            "that only they refer to could be deleted. Take its URL from every beat, and then add --yes."
        )
