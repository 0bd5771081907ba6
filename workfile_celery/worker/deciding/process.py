"""What the deciding process does: it decides and admits until it is stopped, or its worker has gone."""

import logging
import os
import threading
import time
from dataclasses import dataclass
from typing import Final

import msgspec

from workfile_celery.errors import WorkfileError
from workfile_celery.project.config import Retention
from workfile_celery.project.settings import Settings
from workfile_celery.runtime import decider
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store import control
from workfile_celery.store.store import FOREVER, Store
from workfile_celery.telemetry import logs
from workfile_triggers.admission import Admission

# How long it has to finish a decider's slice once it is to stop.
GRACE_S: Final = 3.0
# A request for a message cannot be cut short without losing the message, so this also delays a stop.
_WAIT_S: Final = 0.25
_log: Final = logging.getLogger("workfile.worker")


@dataclass(frozen=True)
class Orders:
    worker_pid: int
    settings: Settings
    retention: Retention


def serve(encoded_orders: bytes, stop: threading.Event) -> None:
    orders = msgspec.json.decode(encoded_orders, type=Orders)
    logs.configure("worker")
    threading.Thread(target=_end_with_worker, args=(orders.worker_pid, stop), daemon=True).start()
    settings = orders.settings
    runtime = Runtime(Store.of(settings, patience_s=FOREVER), settings.lease_ms, orders.retention)
    impatient = Store.of(settings, patience_s=0)
    while not stop.is_set():
        if message := _next_message(impatient):
            try:
                _carry_out(runtime, message)
            except Exception:
                _log.exception("A message of the control queue could not be carried out.")


def _next_message(store: Store) -> control.Decide | control.Admit | control.Other | None:
    """The worker's own consumer logs why Redis cannot be used, so this only waits."""
    try:
        if not store.danger():
            return control.take(store, _WAIT_S)
    except WorkfileError:
        pass
    time.sleep(_WAIT_S)
    return None


def _carry_out(runtime: Runtime, message: control.Decide | control.Admit | control.Other) -> None:
    match message:
        case control.Decide(run=run):
            decider.decide(runtime, run)
        case control.Admit(workflow_id=workflow_id):
            Admission(runtime.store, runtime.programs).work(workflow_id)
        case control.Other():
            control.pass_on(runtime.store, message)


def _end_with_worker(worker_pid: int, stop: threading.Event) -> None:
    while os.getppid() == worker_pid and not stop.wait(_WAIT_S):
        pass
    stop.set()
    time.sleep(GRACE_S)
    # Redis is away in the middle of a commit. The run's lock expires, and the beat wakes the run.
    os._exit(0)
