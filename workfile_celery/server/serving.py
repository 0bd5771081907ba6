"""Running the application on uvicorn."""

import socket
from collections.abc import Callable
from types import FrameType
from typing import Final

import uvicorn
from fastapi import FastAPI

from workfile_celery.errors import WorkfileError
from workfile_celery.server.services import Services

_GRACE_S: Final = 10


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        if not host.strip():
            # An unset shell variable must not open the server to every network.
            raise WorkfileError("usage", "--host is empty.")
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise WorkfileError("server.listen", f"Cannot listen on {host} port {port}: {cause}.") from None
    # Connections inherit it. asyncio sets it only on sockets that it made, and replies would lag by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, on_ready: Callable[[], None]) -> None:
        # uvicorn's access log holds queries, in which webhook senders put tokens.
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            # Longer than a load balancer keeps an idle connection, or it would send on one that is closing.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_S,
        )
        super().__init__(config)
        self._services: Services = app.state.services
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own raises the signal again once it has stopped, which would skip the caller's cleanup.
        self.force_exit = self.should_exit
        self.should_exit = True
        self._services.stopping.set()


def serve(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Until SIGTERM or SIGINT, after which requests under way are finished."""
    _Server(app, on_ready).run([listener])
