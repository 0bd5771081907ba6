"""What each process of a worker holds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from workfile_celery.project import Project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.slots import Kinds, Slot
from workfile_celery.store.rewinds import Witness
from workfile_celery.store.store import FOREVER, Store
from workfile_celery.telemetry.observer import Observer
from workfile_celery.worker.hosting.host_app import HostApp
from workfile_celery.worker.leases import LeaseKeeper
from workfile_celery.worker.slots import process_name


class WorkerProcess:
    def __init__(self, project: Project, settings: Settings, witness: Witness, host: HostApp) -> None:
        # A worker never gives up on Redis: the result in its hands may be the only record of a payment.
        store = Store.of(settings, patience_s=FOREVER)
        self.name = process_name(os.getpid())
        self.project = project
        self.host = host
        self.runtime = Runtime(store, settings.lease_ms, project.retention, witness=witness)
        self.leases = LeaseKeeper(self.runtime)
        self.observer = Observer(store, self.name)
        self._kinds = Kinds()
        self._free_slots: list[Slot] = []

    @contextmanager
    def free_slot(self) -> Iterator[Slot]:
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = Slot(self.runtime, self.name, self._kinds)
        yield slot
        self._free_slots.append(slot)
