"""Finding the primary that sentinels watch over."""

from collections.abc import Callable, Sequence
from typing import Any

from redis import exceptions

from workfile_celery.store.cluster import Address


class Sentinels:
    """The sentinels that a URL names. `ask` sends one of them a command.

    redis-py's own differ between its versions, and from asyncio to threads, in which faults they get past.
    """

    def __init__(self, named: Sequence[Address], service: str, ask: Callable[..., Any]) -> None:
        self._known = list(named)
        self._service = service
        self._ask = ask

    def primary(self) -> Address:
        """Return the service's primary, as the first sentinel that sees it working gives it."""
        faults = []
        for sentinel in self._known:
            try:
                watched = self._ask(sentinel, "SENTINEL", "MASTERS")
            except exceptions.RedisError as error:
                faults.append(f" {sentinel[0]}:{sentinel[1]}: {error}")
                continue
            for row in watched:
                server = dict(zip(row[::2], row[1::2], strict=True))
                is_down = {b"s_down", b"o_down"} & set(server[b"flags"].split(b","))
                if server[b"name"] == self._service.encode() and not is_down:
                    self._known = list(dict.fromkeys([sentinel, *self._known]))
                    return server[b"ip"].decode(), int(server[b"port"])
        raise exceptions.ConnectionError(
            f"No sentinel has a working primary for {self._service}.{''.join(faults)}"
        )
