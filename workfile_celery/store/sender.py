"""Sending a call with as little work as redis-py allows."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias, TypeVar

import hiredis
from redis import exceptions

from workfile_celery.errors import WorkfileError
from workfile_celery.store.connection import Location

T = TypeVar("T")
Command: TypeAlias = tuple[str | bytes | float, ...]

# Connections that are not in use, each with the time until which it is warm.
Idle: TypeAlias = list[tuple[Any, float]]

# A connection that has rested for longer is first looked at, to find out if it was closed.
WARM_S: Final = 0.1


def shake_hands(connection: Any) -> None:
    """Set up a connection that has just been opened, perhaps to another server than before."""
    connection.standing = None
    connection.on_connect()


def send_together(connection: Any, *commands: Command) -> None:
    connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])  # type: ignore[arg-type]


def exchange(connection: Any, *commands: Command) -> Any:
    """Send the commands together, and return the last one's reply."""
    send_together(connection, *commands)
    try:
        for _ in commands[1:]:
            connection.read_response()
    except exceptions.ResponseError:
        # The later replies would be taken for those of the next call.
        connection.disconnect()
        raise
    return connection.read_response()


class Sender:
    """Lends connections. redis-py's pools would do, but their checks cost more than a step's decisions."""

    exchange = staticmethod(exchange)

    def __init__(self, location: Location) -> None:
        self._location = location
        self._pid: int | None = None
        self._resting: Idle = []
        # An unknown option of the URL shows only once a connection object is made.
        self.new_connection()

    def new_connection(self) -> Any:
        return self._location.connection(redis_connect_func=shake_hands)

    def on_one_connection(self, calls: Callable[[Any], T]) -> T:
        """Lend `calls` a connection, so that all that it sends reaches the same server."""
        connection = self.take()
        reply = self._using(connection, calls)
        self.give_back(connection, WARM_S)
        return reply

    def ahead(self, command: Command, may_send: Callable[[Any], bool]) -> Callable[[], Any] | None:
        """Send the command if its connection `may_send` it, and return a function that awaits the reply."""

        def send(connection: Any) -> bool:
            if is_sent := may_send(connection):
                send_together(connection, command)
            return is_sent

        def receive() -> Any:
            reply = self._using(connection, _read)
            self.give_back(connection, WARM_S)
            return reply

        connection = self.take()
        if self._using(connection, send):
            return receive
        self.give_back(connection, WARM_S)
        return None

    def _using(self, connection: Any, calls: Callable[[Any], T]) -> T:
        try:
            return calls(connection)
        except BaseException as error:
            if not isinstance(error, exceptions.ResponseError | WorkfileError):
                # A signal or a cancellation may have come between the request and its reply.
                connection.disconnect()
            # It is the next to be taken, and then finds out for all the others if the primary has moved.
            self.give_back(connection)
            raise

    def take(self) -> Any:
        """Return an open connection, which the caller must give back or disconnect."""
        for connection, warm_until in _drain(self._idle()):
            if self._location.has_left(connection):
                connection.disconnect()
            elif time.monotonic() < warm_until:
                return connection
            else:
                return self._opened(connection)
        return self._opened(self.new_connection())

    def give_back(self, connection: Any, warm_s: float = 0) -> None:
        self._idle().append((connection, time.monotonic() + warm_s))

    def hang_up(self) -> None:
        """Close the connections that are not in use, so that the next call looks for the primary anew."""
        for connection, _ in _drain(self._idle()):
            connection.disconnect()

    def _opened(self, connection: Any) -> Any:
        try:
            connection.connect()
            if not _is_quiet(connection):
                connection.disconnect()
                connection.connect()
        except BaseException:
            connection.disconnect()
            self.give_back(connection)
            raise
        return connection

    def _idle(self) -> Idle:
        if self._pid != os.getpid():
            self._resting = []
            self._pid = os.getpid()
        return self._resting


def _read(connection: Any) -> Any:
    return connection.read_response()


def _drain(idle: Idle) -> Iterator[tuple[Any, float]]:
    """Take the latest out, again and again, while other threads may do the same."""
    while True:
        try:
            latest = idle.pop()
        except IndexError:
            return
        yield latest


def _is_quiet(connection: Any) -> bool:
    """Return whether the connection is still open, with nothing to read."""
    try:
        return not connection.can_read()
    except exceptions.ConnectionError:
        return False
