"""Renewing the leases of a process's attempts, from one background thread."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from workfile_celery.runtime import claims
from workfile_celery.runtime.claims import Claim
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.worker import interrupts

_LONGEST_PAUSE_S: Final = 1.0
_log: Final = logging.getLogger("workfile.worker")


class LeaseKeeper:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._claims: set[Claim] = set()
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
            held = [
                c for c in self._claims.copy() if c.leased_at and c.leased_at < older_than and not c.stale
            ]
            try:
                if held:
                    claims.renew(self._runtime, held)
            except Exception:
                _log.exception("Leases could not be renewed.")
            for claim in held:
                # A write is left to finish even when nobody waits for it, since its result can lift a hold.
                if claim.stale and claim.risk == "read":
                    interrupts.abandon(claim)
