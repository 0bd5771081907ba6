"""Hearing that a run has ended or is held."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final

from redis.exceptions import NoPermissionError, RedisError

from workfile_celery.errors import WorkfileError
from workfile_celery.store.pausing import is_set_within, pause_for, run_pausing
from workfile_celery.store.sender import WARM_S, send_together
from workfile_celery.store.store import Store, StoreUnavailable

_PING_S: Final = 1.0
_CONNECT_AGAIN_S: Final = 0.25


@contextmanager
def subscribed(store: Store, run: str) -> Iterator[tuple[str | None, Callable[[float], bytes | None]]]:
    """Yield the run's status, and a function that waits up to so many seconds for word of it since.

    It borrows a connection, which redis-py's own `PubSub` would close after every use. The next borrower
    unsubscribes it, so that all of this is one round trip.
    """
    key, connection = store.keys("run", run), None
    try:
        connection = store.listeners.take()
        send_together(connection, ("UNSUBSCRIBE",), ("HGET", key, "status"), ("SUBSCRIBE", key))
        while isinstance(status := _next_reply(connection), list):
            pass
        _next_reply(connection)
        yield (
            status.decode() if status else None,
            lambda timeout_s: connection.read_response()[-1] if connection.can_read(timeout_s) else None,
        )
    except BaseException as error:
        if connection:
            connection.disconnect()
        if isinstance(error, RedisError):
            raise StoreUnavailable("redis.unreachable", f"Redis at {store.address} broke off.") from None
        raise
    store.listeners.give_back(connection, WARM_S)


def _next_reply(connection: Any) -> Any:
    # A user without channels is refused, and then hears nothing.
    with suppress(NoPermissionError):
        return connection.read_response()
    return []


class Subscriptions:
    """Word of any number of runs, over one connection of an `AwaitingStore`.

    `heard` is also called when a subscription begins, since the run may have ended just before.
    """

    def __init__(self, heard: Callable[[str], None]) -> None:
        self._heard = heard
        self._wanted: set[str] = set()
        self._unsent: set[str] = set()
        self._changed = asyncio.Event()

    def add(self, run: str) -> None:
        self._wanted.add(run)
        self._unsent.add(run)
        self._changed.set()

    def remove(self, run: str) -> None:
        self._wanted.discard(run)
        self._unsent.add(run)
        self._changed.set()

    async def listen(self, store: Store) -> None:
        """Listen until cancelled, connecting again after every outage."""
        while True:
            try:
                await self._listen_once(store)
            except* (RedisError, WorkfileError):
                pass
            await asyncio.sleep(_CONNECT_AGAIN_S)

    async def _listen_once(self, store: Store) -> None:
        prefix = await run_pausing(lambda: store.keys("run", ""))
        connection = await run_pausing(store.sender.take)
        self._unsent = set(self._wanted)
        try:
            async with asyncio.TaskGroup() as halves:
                halves.create_task(run_pausing(lambda: self._send(connection, prefix)))
                halves.create_task(run_pausing(lambda: self._read(connection, prefix)))
        finally:
            await run_pausing(connection.disconnect)

    def _send(self, connection: Any, prefix: str) -> None:
        while True:
            self._changed.clear()
            unsent, self._unsent = self._unsent, set()
            for command, runs in (
                ("SUBSCRIBE", unsent & self._wanted),
                ("UNSUBSCRIBE", unsent - self._wanted),
            ):
                if runs:
                    connection.send_command(command, *(prefix + run for run in runs))
            # With a reply always due, a server that has frozen shows as a timeout.
            if not pause_for(is_set_within(self._changed, _PING_S)):
                connection.send_command("PING")

    def _read(self, connection: Any, prefix: str) -> None:
        while True:
            # A user without channels is refused, and then hears nothing.
            with suppress(NoPermissionError):
                match connection.read_response():
                    case [b"subscribe" | b"message", channel, _]:
                        self._heard(channel.decode().removeprefix(prefix))
