"""Renewing the leases of a process's attempts, and reporting the long ones, from one background thread."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from workfile_celery.runtime import claims
from workfile_celery.runtime.claims import Claim
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store import abandoning, lasting
from workfile_celery.worker import interrupts, slots

_LONGEST_PAUSE_S: Final = 1.0
_log: Final = logging.getLogger("workfile.worker")


class LeaseKeeper:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._claims: set[Claim] = set()
        self._abandoned: set[Claim] = set()
        self._name = slots.process_name(os.getpid())
        self._reporter = lasting.Reporter(runtime.store, f"attempts|{self._name}")
        # Renewing is also how a worker hears that its attempt was cancelled, so it is never rare.
        self._pause_s = min(runtime.lease_ms / 6000, _LONGEST_PAUSE_S)
        threading.Thread(target=self._keep, name="workfile-leases", daemon=True).start()

    @contextmanager
    def keeping(self, claim: Claim) -> Iterator[None]:
        self._claims.add(claim)
        try:
            yield
        finally:
            self._claims.discard(claim)

    def _keep(self) -> None:
        while True:
            time.sleep(self._pause_s)
            older_than = self._runtime.clock.monotonic() - self._pause_s / 2
            lasted = [c for c in self._claims.copy() if 0 < c.claimed_at < older_than]
            self._abandoned.intersection_update(lasted)
            # An abandoned attempt keeps its lease while it runs, so that no `reconcile` looks too early.
            held = [c for c in lasted if not c.stale or c in self._abandoned]
            try:
                if held:
                    claims.renew(self._runtime, held)
                if lasted:
                    self._hear_of_abandoned(lasted)
                    self._report(lasted)
            except Exception:
                _log.exception("Leases could not be renewed.")
            for claim in lasted:
                # A write is left to finish even when nobody waits for it, since its result can lift a hold.
                if claim in self._abandoned or (claim.stale and claim.risk == "read"):
                    interrupts.abandon(claim)

    def _hear_of_abandoned(self, lasted: list[Claim]) -> None:
        told = {(each.run, each.attempt) for each in abandoning.read(self._runtime.store, [self._name])}
        for claim in lasted:
            if (claim.ref.run, claim.ref.key) in told:
                claim.stale = True
                self._abandoned.add(claim)

    def _report(self, lasted: list[Claim]) -> None:
        """It begins before the main process reports the slot and outlasts that, so no slot seems silent."""
        now, long_ms = self._runtime.clock.monotonic(), slots.long_ms(self._runtime.lease_ms)
        ages = [(claim.ref, int((now - claim.claimed_at) * 1000)) for claim in lasted]
        if old := [(ref, age_ms) for ref, age_ms in ages if age_ms >= long_ms / 2]:
            self._reporter.say(lasting.Attempts(self._name, long_ms, old))
