"""The store on redis-py's asyncio connections, for functions that are called under `run_pausing`."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import redis.asyncio
from redis import exceptions

from workfile_celery.store.connection import Location
from workfile_celery.store.pausing import PerLoop, pause_for, run_pausing
from workfile_celery.store.sender import Idle, Sender
from workfile_celery.store.store import Store

T = TypeVar("T")


class AwaitingStore(Store):
    """Any number of event loops may use it, in turn or at once. Each has connections of its own."""

    def pause(self, seconds: float) -> None:
        pause_for(asyncio.sleep(seconds))

    def _reach(self, url: str, namespace: str) -> tuple[Location, Sender]:
        location = Location(url, namespace, _awaited)
        return location, _AwaitingSender(location)


class _AwaitingSender(Sender):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._of_loop: PerLoop[Idle] = PerLoop(list, _close_all)

    def _idle(self) -> Idle:
        return self._of_loop.get()


async def _close_all(idle: Idle) -> None:
    while idle:
        await run_pausing(idle.pop()[0].disconnect)


def _awaited(kind: type) -> type:
    """Return the class that stands in for this one of redis-py's blocking connections."""
    return type(kind.__name__, (_Awaited,), {"twin": getattr(redis.asyncio, kind.__name__)})


class _Awaited:
    """An asyncio connection, with as much of a blocking one's interface as the store uses."""

    twin: Any

    def __init__(
        self,
        *,
        socket_timeout: float,
        redis_connect_func: Callable[[Any], None] | None = None,
        **options: Any,
    ) -> None:
        if isinstance(demand := options.get("ssl_cert_reqs"), ssl.VerifyMode):
            # redis-py 5 takes only the word.
            options["ssl_cert_reqs"] = demand.name.removeprefix("CERT_").lower()
        # An asyncio connection retries nothing by default.
        del options["retry"]
        # Its own timeout goes through `asyncio.wait_for`, which in Python 3.11 can swallow a cancellation.
        self._inner = self.twin(socket_timeout=None, **options)
        self._timeout_s = socket_timeout
        self._shake_hands = redis_connect_func
        self.host, self.port = options.get("host"), options.get("port")

    def connect(self) -> None:
        if not self._inner.is_connected:
            self._connect()
            if self._shake_hands:
                self._shake_hands(self)

    def _connect(self) -> None:
        self._inner.host, self._inner.port = self.host, self.port
        try:
            self._await(self._inner.connect(), self._inner.socket_connect_timeout + self._timeout_s)
        except exceptions.ConnectionError as error:
            # redis-py 5 gives only the number of such an error.
            if isinstance(error.__context__, ssl.SSLError):
                raise exceptions.ConnectionError(str(error.__context__)) from None
            raise

    def on_connect(self) -> None:
        """Do nothing: the asyncio connection has logged in as it opened."""

    def disconnect(self) -> None:
        pause_for(self._inner.disconnect(nowait=True))

    def send_command(self, *words: object) -> None:
        self.send_packed_command(self._inner.pack_command(*words))

    def send_packed_command(self, parts: list[bytes]) -> None:
        self.connect()
        self._await(self._inner.send_packed_command(parts), self._timeout_s)

    def read_response(self) -> Any:
        return self._await(self._inner.read_response(), self._timeout_s)

    def can_read(self) -> bool:
        """Return whether a reply was waiting. That reply is lost."""
        return self._await(self._inner.read_response(timeout=0), self._timeout_s) is not None

    def _await(self, call: Awaitable[T], timeout_s: float) -> T:
        return pause_for(self._within(call, timeout_s))

    async def _within(self, call: Awaitable[T], timeout_s: float) -> T:
        try:
            async with asyncio.timeout(timeout_s):
                return await call
        except TimeoutError:
            await self._inner.disconnect(nowait=True)
            raise exceptions.TimeoutError(f"It did not answer within {timeout_s:g} s.") from None
