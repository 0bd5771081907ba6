"""Hearing that a run has ended or is held."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from redis.exceptions import NoPermissionError, RedisError

from workfile_celery.store.store import Store, StoreUnavailable


@contextmanager
def subscribed(store: Store, run: str) -> Iterator[Callable[[float], bool]]:
    """Yield a function that waits up to so many seconds for word of the run.

    It borrows one of the store's connections, which redis-py's own `PubSub` would close after every use.
    """
    channel, connection = store.keys("run", run), None
    try:
        connection = store.sender.take()
        connection.send_command("SUBSCRIBE", channel)
        # A user without channels is refused, and then hears nothing.
        with suppress(NoPermissionError):
            connection.read_response()
        yield lambda timeout_s: connection.can_read(timeout_s) and bool(connection.read_response())
        connection.send_command("UNSUBSCRIBE")
        while connection.read_response()[0] != b"unsubscribe":
            pass
    except BaseException as error:
        if connection:
            connection.disconnect()
        if isinstance(error, RedisError):
            raise StoreUnavailable("redis.unreachable", f"Redis at {store.address} broke off.") from None
        raise
    store.sender.give_back(connection)
