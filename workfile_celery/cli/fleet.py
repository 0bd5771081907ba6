"""The fleet's processes."""

import enum
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import FAILED, print_json, safe, say
from workfile_celery.errors import WorkfileError

_NO_SERVER = 'needs: pip install "workfile-celery[server]"'


class Pool(enum.StrEnum):
    prefork = "prefork"
    threads = "threads"
    solo = "solo"


class LogLevel(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


class Checked(enum.StrEnum):
    worker = "worker"
    beat = "beat"


def dev(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]", exists=True, help="Workflow files or folders; by default the project."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The server's; by default 8000, or a free one.")
    ] = None,
    flower_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 5555, or a free one.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run Redis, a worker, a beat, the server and Flower, and deploy workflows as they are saved.

    Example: workfile dev
    """
    import contextlib
    import signal

    from workfile_celery.dev.stack import dev_stack
    from workfile_celery.dev.watching import follow_saves
    from workfile_celery.project import load_project
    from workfile_celery.project.settings import Settings

    if Settings.from_environment().redis_url:
        raise WorkfileError(
            "usage", "WORKFILE_REDIS_URL is set, so commands would not use the embedded stack."
        )
    project = load_project()
    project.load_connectors()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def announce() -> None:
        where = stack.addresses
        say(f"Redis, a worker and a beat are up until Ctrl-C. Logs: {project.root / '.workfile'}")
        if where.dashboard:
            say(f"  Dashboard  {where.dashboard}/login#key={where.key}")
            say(f"  API        {where.dashboard}/api/v1, with that admin key")
        else:
            say(f"  Dashboard  {_NO_SERVER}")
        say(f"  Flower     {where.flower}\n  Redis      {where.redis}")
        if json:
            print_json(where)
            sys.stdout.flush()

    with contextlib.suppress(KeyboardInterrupt), dev_stack(project.root, port, flower_port) as stack:
        follow_saves(stack, project.root, [path.resolve() for path in paths or [project.root]], say, announce)


def worker(
    concurrency: Annotated[
        int | None, typer.Option("--concurrency", "-c", min=1, help="Attempts at once.")
    ] = None,
    pool: Annotated[
        Pool, typer.Option("--pool", "-P", help="Threads cannot interrupt an action.")
    ] = Pool.prefork,
    queues: Annotated[
        list[str] | None,
        typer.Option("--queues", "-Q", help="Only these, by commas: control, default, or an action's queue."),
    ] = None,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="Celery's own.")
    ] = LogLevel.warning,
    json: JsonFlag = False,
) -> None:
    """Run a Celery worker. On SIGTERM it finishes its attempts, then stops.

    Example: workfile worker --concurrency 8
    """
    from workfile_celery.telemetry import logs
    from workfile_celery.worker.app import create_app

    with open_session() as session:
        app = create_app(session.project, session.settings)
        chosen = [name.strip() for names in queues or [] for name in names.split(",") if name.strip()]
        if unknown := set(chosen) - set(app.conf.task_queues):
            known = ", ".join(app.conf.task_queues)
            raise WorkfileError("usage", f"There is no queue {min(unknown)}. This project has: {known}.")
        session.check_reachable()
        # Celery's banner is not JSON.
        arguments = ["--quiet"] if logs.wants_json() else []
        arguments += ["worker", "--pool", pool.value, "--loglevel", log_level.value]
        arguments += ["--hostname", f"workfile-{os.getpid()}@%h", "--without-gossip", "--without-mingle"]
        arguments += ["--concurrency", str(concurrency)] if concurrency else []
        arguments += ["--queues", ",".join(chosen)] if chosen else []
        app.worker_main(arguments)


def beat(json: JsonFlag = False) -> None:
    """Run the beat: schedules, timers, and lost workers. Any number may run.

    Example: workfile beat
    """
    import logging
    import signal
    import threading

    from workfile_celery.telemetry import logs, tracing
    from workfile_triggers.beat import Beat

    logs.configure("beat")
    stop = threading.Event()
    for stopping in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stopping, lambda *_: stop.set())
    with open_session() as session:
        session.check_reachable()
        logging.getLogger("workfile.beat").info("The beat is running on Redis at %s.", session.store.address)
        with tracing.exporting_ended_runs(session.store):
            Beat(session.new_store(patience_s=0), session.settings.lease_ms).run(stop)


def flower(
    host: Annotated[
        str | None, typer.Option(help="By default 127.0.0.1. Beyond loopback it needs FLOWER_BASIC_AUTH.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 5555; 0 takes a free one.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run Flower, to see the workers and each attempt's task. It also reads Flower's own FLOWER_ variables.

    Example: workfile flower --port 5555
    """
    import logging

    from workfile_celery.client.flower import run_flower
    from workfile_celery.telemetry import logs

    def announce(url: str) -> None:
        logging.getLogger("workfile.flower").info("Flower is on %s", url)
        if json:
            print_json({"url": url})
            sys.stdout.flush()

    logs.configure("flower")
    with open_session() as session:
        session.check_reachable()
        run_flower(session.settings, host, port, announce)


def health(
    process: Annotated[Checked, typer.Argument(help="A worker on this host, or any beat.")],
    json: JsonFlag = False,
) -> None:
    """Exit 0 if the process is at work, and 1 if not. For a container's health check.

    Example: workfile health worker
    """
    from workfile_celery.client.health import beat_problem, worker_problem

    with open_session() as session:
        try:
            problem = (worker_problem if process is Checked.worker else beat_problem)(session)
        except WorkfileError as refusal:
            # Docker gives exit code 2 a meaning of its own.
            problem = refusal.message
    if json:
        print_json({"healthy": problem is None, "problem": problem})
    else:
        print(safe(problem or "ok"))
    if problem:
        raise typer.Exit(FAILED)
