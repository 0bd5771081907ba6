"""What stands in for the relay while a test catches the calls."""

import functools
import threading
from typing import Protocol

from workfile_celery.client.deferred import Call
from workfile_celery.outbox.rows import new_row
from workfile_celery.outbox.sending import Pass
from workfile_celery.outbox.table import Row, Table
from workfile_celery.project import load_project
from workfile_celery.project.settings import Settings
from workfile_celery.store.codec import Codec

_codec = functools.cache(Codec)


class Destination(Protocol):
    def check(self, call: Call) -> None:
        """Raise the refusal that the call would meet, and change nothing."""

    def send(self, row: str, call: Call) -> None:
        """Carry out the call. A start gives its run the row's id."""


def unchecked_row(call: Call, batch: str) -> Row:
    """Return the call's row without reaching for Redis, or starting one."""
    codec = _codec(Settings.from_environment().secret_key)
    return new_row(call, batch, codec, load_project().limits.value_bytes)


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.written: dict[str, Table] = {}
        self.is_sending = False


class Redirect:
    """It works in the caller's thread and on its connection, which sees the rows of a test's transaction."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._thread = _OfThread()
        self._sent: set[str] = set()

    @property
    def codec(self) -> Codec:
        return _codec(Settings.from_environment().secret_key)

    def checked_row(self, call: Call, batch: str, table: Table) -> Row:
        row = unchecked_row(call, batch)
        self._destination.check(call)
        self._thread.written[table.name] = table
        return row

    def after_commit(self, table: Table) -> None:
        self._send_all(table)

    def sweep(self) -> int:
        """Send what this thread has written and not rolled back. Raises the first refusal."""
        return sum(
            self._send_all(table) for table in list(self._thread.written.values()) if table.is_settled()
        )

    def send(self, row: str, call: Call) -> None:
        # Two threads may have read the row, and here no Redis takes note of it.
        if row not in self._sent:
            self._sent.add(row)
            self._destination.send(row, call)

    def keep(self, row: Row) -> None:
        pass

    def forget(self, row: Row) -> None:
        pass

    def _send_all(self, table: Table) -> int:
        # A call may run actions, which write rows of their own while its row is still in the table.
        if self._thread.is_sending:
            return 0
        self._thread.is_sending, sending = True, Pass(table, self)
        try:
            while table.ready(1):
                sending.send_ready()
        finally:
            self._thread.is_sending = False
        if sending.refusals:
            raise sending.refusals[0].__cause__ or sending.refusals[0]
        return sending.sent
