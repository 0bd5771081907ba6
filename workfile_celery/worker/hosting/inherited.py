"""Connections that the project opens as it is imported, which every process of a prefork pool would inherit.

Processes that share one connection read each other's replies.
"""

import gc
import logging
import os
import socket
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

_log: Final = logging.getLogger("workfile.worker")


@dataclass(frozen=True)
class Connection:
    descriptor: int
    inode: int
    peer: str

    def is_open(self) -> bool:
        with suppress(OSError):
            return os.fstat(self.descriptor).st_ino == self.inode
        return False


def open_connections() -> list[Connection]:
    """Return this process's stream sockets that lead to a server."""
    found = []
    for descriptor in (int(entry.name) for entry in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode) and (peer := _peer(descriptor)):
                found.append(Connection(descriptor, status.st_ino, peer))
    return found


def _peer(descriptor: int) -> str | None:
    blocks = os.get_blocking(descriptor)
    try:
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            peer = copy.getpeername() if copy.type == socket.SOCK_STREAM else None
    finally:
        # Under a default timeout, wrapping a descriptor stops it and its copies from blocking.
        os.set_blocking(descriptor, blocks)
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else peer and os.fsdecode(peer)


def settle(opened: list[Connection]) -> list[Connection]:
    """Close the connections of SQLAlchemy's sessions and pools, and return those that a fork must not use.

    A log handler's connection is not among them, because nothing is read from it.
    """
    if not opened:
        return []
    if orm := sys.modules.get("sqlalchemy.orm"):
        for session in _instances(orm.Session):
            _release(session)
    if pools := sys.modules.get("sqlalchemy.pool"):
        for pool in _instances(pools.QueuePool):
            pool.dispose()
    handlers = _instances(logging.Handler)
    logs = {part.fileno() for h in handlers for part in vars(h).values() if isinstance(part, socket.socket)}
    return [each for each in opened if each.is_open() and each.descriptor not in logs]


def _release(session: Any) -> None:
    """End the transaction that a query began. Unlike after a rollback, the objects keep what was loaded."""
    objects = list(session)
    # An async session can end one only on its own event loop. Its connection is then severed like any other.
    with suppress(Exception):
        if session.in_transaction():
            session.close()
            session.add_all(objects)


def _instances(kind: type) -> list[Any]:
    # `isinstance` would evaluate every lazy proxy.
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]


class FirstClaim:
    """Goes to the first process that asks for it, among those forked since it was made."""

    def __init__(self) -> None:
        self._reading, writing = os.pipe()
        os.write(writing, b".")
        os.close(writing)

    def take(self) -> bool:
        return bool(os.read(self._reading, 1))


def warn_of(connections: list[Connection]) -> None:
    if peers := ", ".join(sorted({connection.peer for connection in connections})):
        _log.warning(
            "Importing the project left a connection to %s open. The pool's processes cannot share it, so "
            "each finds it closed. If its client does not reconnect, open it in a connector's "
            "on_process_start hook, or use --pool threads.",
            peers,
        )


def sever(connections: list[Connection]) -> None:
    """Make each look as if its server had closed it, in this process alone, and tell the server nothing."""
    for connection in filter(Connection.is_open, connections):
        dead, other_end = socket.socketpair()
        with dead, other_end:
            os.set_blocking(dead.fileno(), os.get_blocking(connection.descriptor))
            os.dup2(dead.fileno(), connection.descriptor, inheritable=False)
