"""The fleet's processes."""

import enum
import os
from typing import Annotated

import typer

from workfile_celery.cli.arguments import JsonFlag, open_session
from workfile_celery.cli.output import say
from workfile_celery.errors import WorkfileError


class Pool(enum.StrEnum):
    prefork = "prefork"
    threads = "threads"
    solo = "solo"


class LogLevel(enum.StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def dev(json: JsonFlag = False) -> None:
    """Keep the project's embedded stack up, so that triggers fire and other commands start quickly.

    Example: workfile dev
    """
    import contextlib
    import time

    from workfile_celery.client.embedded import attach
    from workfile_celery.project import load_project
    from workfile_celery.project.settings import Settings

    if Settings.from_environment().redis_url:
        raise WorkfileError(
            "usage", "WORKFILE_REDIS_URL is set, so commands would not use the embedded stack."
        )
    project = load_project()
    project.load_connectors()
    with attach(project.root, fleet=True, keep_up=True) as stack, contextlib.suppress(KeyboardInterrupt):
        say(f"Redis, a worker and a beat are up until Ctrl-C. Logs: {project.root / '.workfile'}")
        while not (problem := stack.problem()):
            time.sleep(1)
        raise WorkfileError("embedded.failed", problem)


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
