"""Sending a script's call with as little work as redis-py allows."""

import os
import time
from typing import Any, Final

import hiredis
from redis import Redis, ResponseError

# A connection that has rested for longer goes through the pool again, which finds out if it was closed.
_WARM_S: Final = 0.1


class Sender:
    """Keeps busy connections out of the pool, whose checks cost more than a step's decisions."""

    def __init__(self, redis: Redis) -> None:
        self._pool: Any = redis.connection_pool
        self._pid: int | None = None
        self._warm: list[tuple[Any, float]] = []

    def execute_command(self, *words: str | bytes | int) -> Any:
        connection = self._connection()
        try:
            connection.send_packed_command([hiredis.pack_command(words)])  # type: ignore[arg-type]
            reply = connection.read_response()
        except BaseException as error:
            if not isinstance(error, ResponseError):
                # A signal may have come between the request and its reply.
                connection.disconnect()
            self._pool.release(connection)
            raise
        self._warm.append((connection, time.monotonic() + _WARM_S))
        return reply

    def _connection(self) -> Any:
        if self._pid != os.getpid():
            self._pid, self._warm = os.getpid(), []
        try:
            while True:
                connection, warm_until = self._warm.pop()
                # The pool disowns connections to a former primary, once it has learnt of a failover.
                if time.monotonic() < warm_until and self._pool.owns_connection(connection):
                    return connection
                self._pool.release(connection)
        except IndexError:
            return self._pool.get_connection()
