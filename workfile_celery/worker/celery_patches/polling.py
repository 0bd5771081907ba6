"""Kombu's watch over the sockets that it consumes from, made to outlive any one of them.

Before 5.7, kombu stops consuming for good when a connection closes quietly, spins on an idle one that Redis
has closed, and waits for ever on a Redis that has stopped answering.
"""

import selectors
import time
from typing import Any, Final

from kombu.transport.redis import MultiChannelPoller
from redis import exceptions

# Redis answers a request for a message within a second, with or without one.
_SILENCE_S: Final = 6.0
# A pool of green threads has no event loop for a freed slot to wake.
_FULL_PAUSE_S: Final = 0.02


class StampsRequests:
    """For a channel: notes when it last asked for a message."""

    asked_at = 0.0

    def _brpop_start(self, *arguments: Any, **options: Any) -> None:
        self.asked_at = time.monotonic()
        super()._brpop_start(*arguments, **options)  # type: ignore[misc]


class Poller(MultiChannelPoller):
    """`hub` is the event loop that its sockets are registered with, if there is one."""

    hub: Any = None

    def forget(self, connection: Any) -> None:
        """Stop watching a connection that is about to close. The next poll opens another."""
        for key, socket in list(self._chan_to_sock.items()):
            if socket is not connection._sock:
                continue
            channel, _, kind = key
            setattr(channel, "_in_poll" if kind == "BRPOP" else "_in_listen", None)
            del self._chan_to_sock[key]
            self._fd_to_chan.pop(socket.fileno(), None)
            if self.hub:
                self.hub.remove(socket)
            else:
                self.poller.unregister(socket)

    def on_poll_start(self) -> None:
        self._refuse_silence()
        super().on_poll_start()  # type: ignore[no-untyped-call]

    def get(self, callback: Any, timeout: float | None = None) -> None:
        self._refuse_silence()
        if any(channel.active_queues and not channel.qos.can_consume() for channel in self._channels):
            timeout = min(timeout or _FULL_PAUSE_S, _FULL_PAUSE_S)
        super().get(callback, timeout)  # type: ignore[no-untyped-call]

    def on_readable(self, fileno: int) -> None:
        channel, kind = self._fd_to_chan.get(fileno, (None, None))
        if kind == "BRPOP" and not channel._in_poll:
            # Nothing was asked, so Redis has hung up.
            channel.client.connection.disconnect()
        elif channel:
            super().on_readable(fileno)  # type: ignore[no-untyped-call]

    def _refuse_silence(self) -> None:
        for channel in self._channels:
            asking = channel._in_poll
            if asking and time.monotonic() - channel.asked_at > _SILENCE_S and not _has_answer(asking):
                asking.disconnect()
                raise exceptions.ConnectionError("Redis has stopped answering.")


def _has_answer(connection: Any) -> bool:
    """Unlike redis-py's `can_read`, this leaves the answer in the socket, where the event loop looks."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection._sock, selectors.EVENT_READ)
        return bool(selector.select(0))
