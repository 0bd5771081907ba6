"""What stands in for the relay while a test catches the calls."""

import functools
from typing import Protocol

from workfile_celery.client.deferred import Call
from workfile_celery.outbox.rows import Row, new_row
from workfile_celery.outbox.sending import Pass
from workfile_celery.outbox.table import Table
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


class Redirect:
    """It works in the caller's thread and on its connection, which sees the rows of a test's transaction."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._written: dict[str, Table] = {}
        self._is_flushing = False
        self.codec = _codec(Settings.from_environment().secret_key)

    def checked_row(self, call: Call, batch: str, table: Table) -> Row:
        row = unchecked_row(call, batch)
        self._destination.check(call)
        self._written[table.name] = table
        return row

    def after_commit(self, table: Table) -> None:
        self._send(table)

    def flush(self) -> None:
        """Send what the test has written and not rolled back. Raises the first refusal."""
        for table in list(self._written.values()):
            if table.is_settled():
                self._send(table)

    def send(self, row: str, call: Call) -> None:
        self._destination.send(row, call)

    def forget(self, row: str) -> None:
        pass

    def _send(self, table: Table) -> None:
        # A call may run actions, which write rows of their own while this row is still in the table.
        if self._is_flushing:
            return
        self._is_flushing = True
        try:
            sending = Pass(table, self)
            while table.ready(1):
                sending.send_ready()
        finally:
            self._is_flushing = False
        if sending.refusals:
            raise sending.refusals[0].__cause__ or sending.refusals[0]
