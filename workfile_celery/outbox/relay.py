"""The way from a process's outboxes to Redis, on which no caller waits for long."""

import atexit
import functools
import logging
import random
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, TypeVar

from workfile_celery.client.deferred import Call, Fleet
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox import keeping
from workfile_celery.outbox.rows import new_row
from workfile_celery.outbox.sending import Pass, is_outage
from workfile_celery.outbox.table import Row, Table
from workfile_celery.store.codec import Codec, missing_key

T = TypeVar("T")

# A caller waits this long for one answer of Redis, and spends this long on rows after its commit.
PATIENCE_S = 1.0
SENDING_S = 0.5
# Between sweeps: in a process that has only written rows, in a worker, and after trouble.
WRITER_REST_S = 30.0
WORKER_REST_S: Final = 5.0
_RETRY_S: Final = 1.0
_log: Final = logging.getLogger("workfile.outbox")


class Relay:
    """Once Redis has kept one caller waiting, no other asks it until the sweeper has had an answer."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        session: Callable[[], Session] = Session,
        is_paused: Callable[[], bool] = bool,
    ) -> None:
        # An earlier test may have started the sweeper, which must not take rows that a later one catches.
        self._is_paused = is_paused
        self._tables = tables
        self._new_session = session
        self._fleet: Fleet | None = None
        self._lock = threading.Lock()
        self._sweeper: threading.Thread | None = None
        self._rest_s = WRITER_REST_S
        self._wake = threading.Event()
        self._is_closed = False
        self._redis_is_away = False
        # The calls that were refused for want of a key, whose values an outage must not let through in clear.
        self._need_key: set[tuple[str, str]] = set()
        # Whether rows that a commit would have sent are left to the sweeper.
        self._is_behind = False
        # By table, the commit that is sending now.
        self._turns: dict[str, Future[None]] = {}
        self._troubles: dict[str, str] = {}
        # By table, when the files of its rows are next to be kept for longer.
        self._renew_at: dict[str, float] = {}

    @property
    def fleet(self) -> Fleet:
        with self._lock:
            self._fleet = self._fleet or Fleet(self._new_session())
            return self._fleet

    def checked_row(self, call: Call, batch: str, table: Table) -> Row:
        """Return the call's row. If Redis answers, raise the refusal that the call is bound to meet."""
        session = self.fleet.session
        row = new_row(
            call, batch, Codec(session.store.codec.keyring.offline), session.project.limits.value_bytes
        )
        self.keep_sweeping(WRITER_REST_S)
        if not self._redis_is_away:
            try:
                _in_time(table, functools.partial(self.fleet.check, call))
                if keeping.files_of(row):
                    _in_time(table, functools.partial(keeping.keep_new, session.store, row))
                return row
            except WorkfileError as refusal:
                if refusal.code == "deployment.secret_key":
                    self._need_key.add((row.kind, row.name))
                if not is_outage(refusal):
                    raise
                self._redis_is_away = True
        if not row.sealed and (row.kind, row.name) in self._need_key:
            raise missing_key()
        return row

    def after_commit(self, table: Table) -> None:
        """Send the table's rows, or leave them to the sweeper. It never raises: the commit has happened."""
        try:
            if not (self._redis_is_away or self._is_behind) and self._send_in_turn(table):
                return
        except Exception as error:
            self._note(table, error)
        self._is_behind = True
        self._wake.set()

    def sweep(self) -> int:
        """Send what can be sent from every table, and return how many rows that was.

        If a table fails, the others are swept before its error is raised.
        """
        return _in_background(self._sweep).result()

    def keep_sweeping(self, rest_s: float) -> None:
        """Start the sweeper, unless it runs. It rests for the shortest time that has been asked for."""
        with self._lock:
            self._rest_s = min(self._rest_s, rest_s)
            if self._sweeper is None:
                self._sweeper = threading.Thread(target=self._run, name="workfile-outbox", daemon=True)
                self._sweeper.start()
                atexit.register(self._finish)

    def wake(self) -> None:
        self._wake.set()

    def abandon(self) -> None:
        """Do nothing more in this process, which has only inherited the relay."""
        atexit.unregister(self._finish)

    def close(self) -> None:
        self.abandon()
        self._is_closed = True
        self._wake.set()
        if self._sweeper:
            self._sweeper.join()
        if self._fleet:
            self._fleet.session.close()

    def _send_in_turn(self, table: Table) -> bool:
        """Threads take turns, since each would otherwise send the rows of all the others as well."""
        stop_at, own = time.monotonic() + SENDING_S, Future[None]()
        own.set_running_or_notify_cancel()
        while (other := self._turns.setdefault(table.name, own)) is not own:
            table.wait(other, stop_at - time.monotonic())
            if time.monotonic() >= stop_at:
                return False
        try:
            receiver = _Receiver(self.fleet, functools.partial(_in_time, table))
            return Pass(table, receiver).send_ready(stop_at - time.monotonic())
        finally:
            del self._turns[table.name]
            own.set_result(None)

    def _run(self) -> None:
        while True:
            # The workers of a fleet start together, and need not all sweep together.
            self._wake.wait(self._rest_s * random.uniform(0.5, 1))
            if self._is_closed:
                return
            self._wake.clear()
            if self._is_paused():
                continue
            with suppress(Exception):  # It has been logged.
                self._sweep()
            if self._redis_is_away or self._is_behind:
                time.sleep(_RETRY_S)
                self._wake.set()

    def _finish(self) -> None:
        """A short program may end before its sweeper has caught up."""
        if self._is_behind and not self._is_paused():
            with suppress(Exception):
                self._sweep()

    def _sweep(self) -> int:
        sent, errors = 0, list[Exception]()
        for table in list(self._tables.values()):
            try:
                sent += table.apart(self._sweep_table)
                if self._troubles.pop(table.name, None):
                    _log.info("The outbox of %s is being sent again.", table.name)
            except Exception as error:
                self._note(table, error)
                errors.append(error)
        # A commit that saw the flag meanwhile has also asked for another sweep.
        self._is_behind = self._is_behind and self._redis_is_away
        if errors:
            raise errors[0]
        return sent

    def _sweep_table(self, table: Table) -> int:
        if self._redis_is_away:
            self.fleet.session.store.now_ms()
            self._redis_is_away = False
        self._keep_files(table)
        # Without rows there is no call for a session, which may mean starting the embedded stack.
        if not (table.ready(1) or table.rows("delayed", 0, 1)):
            return 0
        sending = Pass(table, _Receiver(self.fleet, lambda call: call()))
        sending.send_delayed()
        sending.send_ready()
        return sending.sent

    def _keep_files(self, table: Table) -> None:
        if time.monotonic() < self._renew_at.get(table.name, 0):
            return
        for row in filter(keeping.files_of, table.unsent()):
            store = self.fleet.session.store
            keeping.keep_unsent(store, row)
            # Another process may have sent it meanwhile.
            if table.find(row.id) is None:
                keeping.let_go(store, row)
        self._renew_at[table.name] = time.monotonic() + keeping.RENEWED_EVERY_S

    def _note(self, table: Table, error: Exception) -> None:
        if isinstance(error, WorkfileError) and is_outage(error):
            self._redis_is_away = True
        trouble = error.code if isinstance(error, WorkfileError) else type(error).__name__
        if self._troubles.get(table.name) != trouble:
            self._troubles[table.name] = trouble
            _log.warning(
                "The rows in the outbox of %s stay there for now. %s: %s", table.name, trouble, error
            )


@dataclass(frozen=True)
class _Receiver:
    fleet: Fleet
    make: Callable[[Callable[[], None]], None]

    @property
    def codec(self) -> Codec:
        return self.fleet.session.store.codec

    def send(self, row: str, call: Call) -> None:
        self.make(lambda: self.fleet.send(row, call))

    def keep(self, row: Row) -> None:
        if keeping.files_of(row):
            self.make(lambda: keeping.keep_unsent(self.fleet.session.store, row))

    def forget(self, row: Row) -> None:
        self.make(lambda: self.fleet.forget(row.id))
        if keeping.files_of(row):
            self.make(lambda: keeping.let_go(self.fleet.session.store, row))


def _in_time(table: Table, call: Callable[[], None]) -> None:
    """Make a call to Redis, or raise if it takes too long. It may still take effect after that."""
    future = _in_background(call)
    table.wait(future, PATIENCE_S)
    if not future.done():
        raise WorkfileError("redis.unreachable", f"Redis did not answer within {PATIENCE_S:g} s.")
    future.result()


def _in_background(call: Callable[[], T]) -> Future[T]:
    # Not a pool: its threads would delay the exit, and it takes no work once the main thread has ended.
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="workfile-outbox-call", daemon=True).start()
    return future
