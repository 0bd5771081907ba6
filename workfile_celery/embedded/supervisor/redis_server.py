"""How the embedded Redis is configured and spoken to. Paths are relative to the stack's folder."""

import socket

from .child import Program
from .protocol import REDIS_SOCKET

_SETTINGS = {
    "port": "0",
    "unixsocket": REDIS_SOCKET,
    "unixsocketperm": "600",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "always",
    "appenddirname": "data",
    "maxmemory-policy": "noeviction",
    # An index that expires can have millions of members, and freeing them would hold up every client.
    "lazyfree-lazy-expire": "yes",
    # Every start replays the file, so compact it long before the default of 64 MB.
    "auto-aof-rewrite-min-size": "4mb",
    # Plain commands load in any server; Redis and Valkey refuse each other's newer snapshots.
    "aof-use-rdb-preamble": "no",
}


def program(server: str, children_lock: int) -> Program:
    """Redis holds the lock itself, so two servers never write the same data, whatever else is killed."""
    options = [word for name, value in _SETTINGS.items() for word in (f"--{name}", value)]
    return Program("redis", [server, *options], inherited_fds=(children_lock,))


def is_ready() -> bool:
    return _send(b"PING") == b"+PONG\r\n"


def shut_down() -> None:
    _send(b"SHUTDOWN")


def _send(command: bytes) -> bytes:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(REDIS_SOCKET)
            connection.sendall(command + b"\r\n")
            return connection.recv(64)
    except OSError:
        return b""
