"""Kombu's Redis transport, made to follow the primary as the store does, and to connect to a full Redis."""

import functools
import os
from contextlib import suppress
from typing import Any

from kombu.connection import Connection, ConnectionPool
from kombu.transport.redis import PrefixedStrictRedis
from redis.exceptions import OutOfMemoryError

from workfile_celery.store.connection import Location
from workfile_celery.worker.celery_patches.polling import Poller, StampsRequests


class _DeclaresWhenFull:
    """A full Redis refuses kombu's declarations, and a worker that cannot connect cannot finish its runs.

    Scripts push straight onto the queues' lists, so consuming needs neither the bindings nor the sizes.
    """

    def _queue_bind(self, *binding: Any) -> None:
        with suppress(OutOfMemoryError):
            super()._queue_bind(*binding)  # type: ignore[misc]

    def _size(self, queue: str) -> Any:
        with suppress(OutOfMemoryError):
            return super()._size(queue)  # type: ignore[misc]
        return 0


class _Polled:
    """For a transport: uses `Poller`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cycle = Poller()  # type: ignore[no-untyped-call]

    def register_with_event_loop(self, connection: Any, hub: Any) -> None:
        self.cycle.hub = hub
        super().register_with_event_loop(connection, hub)  # type: ignore[misc]


def _forgotten_on_closing(kind: Any, poller: Poller) -> Any:
    """Return a subclass of a redis-py connection, in place of the one that kombu makes for consuming."""

    class Forgotten(kind):  # type: ignore[misc]
        def disconnect(self, *arguments: Any, **options: Any) -> None:
            # A child process shares its parent's epoll, and must leave it alone.
            if self.pid == os.getpid():
                poller.forget(self)
            super().disconnect(*arguments, **options)

    return Forgotten


def connection_to(location: Location) -> type[Connection]:
    """Return the class for an app's `amqp.Connection`. Nothing is asked of Redis until it connects."""

    class Following:
        connection: Any
        keyprefix_fanout: str

        def _get_client(self) -> Any:
            self.global_keyprefix = location.keys()("queue", "")
            # Kombu 5.7's own refuses redis-py 5, though pip installs the two together.
            return functools.partial(PrefixedStrictRedis, global_keyprefix=self.global_keyprefix)

        def _connparams(self, asynchronous: bool = False) -> Any:
            parameters = super()._connparams()  # type: ignore[misc]
            kind = parameters["connection_class"]
            if not location.has_sentinels:
                kind = location.following(kind)
            if asynchronous:
                kind = _forgotten_on_closing(kind, self.connection.cycle)
            # Under Sentinel kombu 5.3 leaves this out, and would not hear the workers of a later version.
            self.keyprefix_fanout = self.keyprefix_fanout.format(db=parameters["db"])
            return parameters | {"connection_class": kind}

    def transport_of(connection: Any) -> Any:
        # The URL chooses the transport's class, and each move to another sentinel makes a new one.
        stock = connection.get_transport_cls()
        channel = type("Channel", (Following, _DeclaresWhenFull, StampsRequests, stock.Channel), {})
        return type("Transport", (_Polled, stock), {"Channel": channel})(client=connection)

    class FollowingPool(ConnectionPool):
        def new(self) -> Any:
            # These are of kombu's own class, whatever the pool was made from.
            pooled = super().new()  # type: ignore[no-untyped-call]
            pooled.create_transport = lambda: transport_of(pooled)
            return pooled

    class FollowingConnection(Connection):
        create_transport = transport_of

        def Pool(self, limit: int | None = None, **options: Any) -> Any:
            return FollowingPool(self, limit, **options)  # type: ignore[no-untyped-call]

    return FollowingConnection
