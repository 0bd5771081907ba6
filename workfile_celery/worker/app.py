"""The Celery app: Celery's workers with `celery_patches`, set up so that leases do all redelivery."""

import gc
import os
from collections.abc import Callable
from contextlib import closing
from typing import Any

from celery import Celery, signals
from kombu.entity import Queue

from workfile_celery.project import Project
from workfile_celery.project.settings import Settings, flower_url
from workfile_celery.runtime import decider
from workfile_celery.store import beats, messages, watches
from workfile_celery.store.rewinds import Witness
from workfile_celery.store.store import Store
from workfile_celery.telemetry.logs import configure_celery
from workfile_celery.worker import attempts, celery_beat, interrupts, logs, polls, slots
from workfile_celery.worker.celery_patches.free_slots import FreeSlots
from workfile_celery.worker.configuration import bare_app
from workfile_celery.worker.deciding import supervision
from workfile_celery.worker.existing_tasks import awaiting
from workfile_celery.worker.hand_off import current_slot, handing_off
from workfile_celery.worker.hosting.host_app import HostApp
from workfile_celery.worker.process import WorkerProcess
from workfile_celery.worker.task_failures import AttemptFailure, raise_if_failed
from workfile_triggers.admission import Admission


def create_app(project: Project, settings: Settings) -> Celery:
    # A worker does not start with a default in place of a limit whose variable it lacks.
    project.stated_limits()
    host = HostApp(project)
    app = bare_app(settings, project.action_queues(), at_primary=False)
    host.stay_current(app)
    app.conf.workfile_check_redis = _redis_check(project, settings)
    app.steps["consumer"].add(FreeSlots)
    processes: dict[int, WorkerProcess] = {}
    witness = Witness()

    def this_process() -> WorkerProcess:
        # Connections and threads do not survive a fork.
        pid = os.getpid()
        return processes.get(pid) or processes.setdefault(
            pid, WorkerProcess(project, settings, witness, host)
        )

    failing = {"shared": False, "throws": (AttemptFailure,)}

    @app.task(name=messages.ATTEMPT_TASK, base=handing_off(app, this_process), **failing)  # type: ignore[untyped-decorator]
    def attempt(**ref: Any) -> None:
        raise_if_failed(attempts.perform(this_process(), messages.attempt_of(ref), current_slot.get()))

    @app.task(name=watches.CHECK_TASK, **failing)  # type: ignore[untyped-decorator]
    def check(**ref: Any) -> None:
        raise_if_failed(awaiting.check(this_process(), messages.attempt_of(ref)))

    @app.task(name=messages.DECIDE_TASK, shared=False)  # type: ignore[untyped-decorator]
    def decide(run: str, **_later_fields: Any) -> None:
        decider.decide(this_process().runtime, run)

    @app.task(name=messages.ADMIT_TASK, shared=False)  # type: ignore[untyped-decorator]
    def admit(workflow_id: str, **_later_fields: Any) -> None:
        runtime = this_process().runtime
        Admission(runtime.store, runtime.programs).work(workflow_id)

    @app.task(name=messages.POLL_TASK, shared=False)  # type: ignore[untyped-decorator]
    def poll(source: str, **_later_fields: Any) -> None:
        polls.perform(this_process(), source)

    def before_pool(sender: Any, **_: Any) -> None:
        host.before_pool(sender)
        # What is loaded by now stays for good. Collections need not walk it, nor copy its pages at a fork.
        gc.freeze()

    main_pid = os.getpid()

    def in_pool(**_: Any) -> None:
        host.in_pool_process()
        interrupts.enable(own_process=os.getpid() != main_pid)

    signals.worker_init.connect(before_pool, weak=False)
    signals.worker_process_init.connect(in_pool, weak=False)
    signals.worker_ready.connect(lambda **_: host.when_ready(), weak=False)

    def send_last_telemetry(**_: Any) -> None:
        if process := processes.get(os.getpid()):
            process.observer.close()

    for ending in (signals.worker_process_shutdown, signals.worker_shutdown):
        ending.connect(send_last_telemetry, weak=False)
    celery_beat.install(app, project, settings)
    supervision.install(app, project, settings)
    slots.install(app, settings)
    logs.install()
    configure_celery()
    # Flower asks for events only every few seconds, and a step's link to it should work from the first task.
    app.conf.worker_send_task_events = bool(flower_url())
    return app


def run_worker(app: Celery, arguments: list[str]) -> int:
    """Run Celery's command line, and return the worker's exit code, which `worker_main` drops."""
    workers: list[Any] = []
    signals.worker_init.connect(lambda sender, **_: workers.append(sender), weak=False)
    app.worker_main(arguments)
    return int(workers[0].exitcode or 0)


def control_app(settings: Settings) -> Celery:
    """An app with no tasks, for asking the workers about themselves. It gives up if Redis is away."""
    app = bare_app(settings, (), at_primary=True)
    app.conf.broker_connection_max_retries = 1
    # Flower reads these when it knows no worker, and only in this form.
    app.conf.task_queues = [Queue(name) for name in app.conf.task_queues]  # type: ignore[no-untyped-call]
    return app


def _redis_check(project: Project, settings: Settings) -> Callable[[], None]:
    """Return what a worker does before it connects. The first time, that also stores the retention."""
    retention = project.stated_retention

    def check() -> None:
        nonlocal retention
        with closing(Store.of(settings, patience_s=0)) as store:
            store.check_fit("carries_on")
            if retention:
                beats.set_retention(store, retention)
        retention = None

    return check
