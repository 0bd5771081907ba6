"""Celery's consumer, made to come back as soon as Redis does."""

import logging
from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

_log = logging.getLogger("workfile.worker")


class EagerConsumer(Consumer):  # type: ignore[misc]
    """The stock one waits 2 s before its second try and up to 30 s later on, and has no setting for that."""

    def ensure_connected(self, conn: Any) -> Any:
        reported = False

        def report(error: Exception, _pause_s: float) -> None:
            nonlocal reported
            if not reported:
                _log.warning("The broker cannot be reached: %s Trying again until it answers.", error)
            reported = True
            maybe_shutdown()

        conn.ensure_connection(report, interval_start=0.1, interval_step=0.1, interval_max=0.9)
        self.first_connection_attempt = False
        return conn
