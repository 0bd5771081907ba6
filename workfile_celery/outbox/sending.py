"""One pass over a table: which rows are sent, in what order, and what becomes of one that is not taken."""

import logging
import math
import time
from typing import Final, Protocol

from workfile_celery.client.deferred import Call, Emit
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox.rows import call_in, storable
from workfile_celery.outbox.table import PAGE, Row, State, Table
from workfile_celery.store.codec import Codec

# No row could be sent, so the pass ends and leaves them all as they are.
_OUTAGES: Final = ("redis.unreachable", "redis.full", "redis.unsafe", "redis.unsupported", "embedded.")
_FULL: Final = "trigger.backlog"
# These may pass by themselves, or another process may not meet them.
_DELAYS: Final = (_FULL, "deployment.secret_key", "unsupported.", "redis.", "blob.", "project.", "outbox.")
_log: Final = logging.getLogger("workfile.outbox")


class Receiver(Protocol):
    @property
    def codec(self) -> Codec: ...

    def send(self, row: str, call: Call) -> None: ...

    def keep(self, row: Row) -> None:
        """Keep the files of a row that stays in the table."""

    def forget(self, row: Row) -> None: ...


def is_outage(refusal: WorkfileError) -> bool:
    return refusal.code.startswith(_OUTAGES)


class Pass:
    """Raises if Redis or the database is away. What has not been sent by then stays for the next pass."""

    def __init__(self, table: Table, receiver: Receiver) -> None:
        self._table = table
        self._receiver = receiver
        self.sent = 0
        self.refusals: list[WorkfileError] = []

    def send_ready(self, for_s: float = math.inf) -> bool:
        """Send the new rows, oldest first. Returns False if the time ran out."""
        stop_at = time.monotonic() + for_s
        while True:
            # Always from the start: a transaction that commits late brings rows with earlier positions.
            page, delayed = self._table.ready(PAGE), set[str]()
            for row in page:
                if time.monotonic() > stop_at:
                    return False
                if row.batch not in delayed and self._send(row) == "delayed":
                    delayed.add(row.batch)
            if len(page) < PAGE:
                return True

    def send_delayed(self) -> None:
        """Try the delayed rows again. The rest of a batch is ready once its delayed row has gone."""
        full = set[tuple[str, str]]()
        for row in self._table.unsent("delayed"):
            target = (row.kind, row.name)
            if target not in full and self._send(row) == "delayed" and row.code == _FULL:
                full.add(target)

    def _send(self, row: Row) -> State | None:
        """Return the state in which the row is left, or None if it was sent."""
        if refusal := self._refusal_of(row):
            return self._keep(row, refusal)
        self._table.delete(row)
        self.sent += 1
        self._receiver.forget(row)
        return None

    def _refusal_of(self, row: Row) -> WorkfileError | None:
        try:
            call = call_in(row, self._receiver.codec)
        except Exception as error:
            return _as_refusal(error)
        start = self._table.find(call.run) if isinstance(call, Emit) and call.run else None
        if start and start.state != "refused":
            return WorkfileError("outbox.waiting", f"Run {start.id} is still to be started.")
        try:
            self._receiver.send(row.id, call)
        except Exception as error:
            return _as_refusal(error)
        return None

    def _keep(self, row: Row, refusal: WorkfileError) -> State:
        state: State = "delayed" if refusal.code.startswith(_DELAYS) else "refused"
        self.refusals.append(refusal)
        if (row.state, row.code) != (state, refusal.code):
            self._receiver.keep(row)
            self._table.update(row, state, refusal.code, storable(refusal.message))
            _log.log(
                logging.ERROR if state == "refused" else logging.WARNING,
                "The %s of %s is %s, and is kept as row %s in the outbox of %s. %s: %s",
                *(row.kind, row.name, state, row.id, self._table.name, refusal.code, refusal.message),
                exc_info=refusal.__cause__,
            )
        return state


def _as_refusal(error: Exception) -> WorkfileError:
    """Return what is wrong with one row, so that it does not stop the others. An outage is raised again."""
    if not isinstance(error, WorkfileError):
        refusal = WorkfileError("outbox.error", f"Sending it raised {type(error).__name__}.")
        refusal.__cause__ = error
        return refusal
    if is_outage(error):
        raise error
    return error
