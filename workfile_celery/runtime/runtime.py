"""What one process needs to work on runs."""

from workfile_celery import archive
from workfile_celery.plan.manifest import Risk
from workfile_celery.project.config import Retention
from workfile_celery.runtime.clock import Clock
from workfile_celery.runtime.loaded import LoadedRun, RunCache
from workfile_celery.runtime.programs import Programs
from workfile_celery.store.journal import Tail
from workfile_celery.store.rewinds import Witness
from workfile_celery.store.store import Store


class Runtime:
    def __init__(
        self,
        store: Store,
        lease_ms: int,
        retention: Retention,
        clock: Clock | None = None,
        *,
        witness: Witness | None = None,
        cache: RunCache | None = None,
    ) -> None:
        archive.attach(store)
        self.store = store
        self.lease_ms = lease_ms
        self.retention = retention
        self.clock = clock or Clock(store)
        self.programs = Programs(store)
        self.cache = cache or RunCache()
        self.witness = witness or Witness()
        # The kinds of write whose last claim was given back for want of replicas.
        self.missing_replicas: set[Risk] = set()

    def catch_up(self, loaded: LoadedRun, tail: Tail) -> None:
        self.clock.observe(tail.now_ms)
        loaded.catch_up(self.store, tail)
