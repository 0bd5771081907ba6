"""A command's connection to the supervisor, and starting one when there is none."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from workfile_celery.embedded.binary import find_server
from workfile_celery.embedded.supervisor import protocol
from workfile_celery.embedded.supervisor.locks import try_lock
from workfile_celery.embedded.supervisor.paths import plain_path
from workfile_celery.embedded.supervisor.protocol import Fleet, Request, Status
from workfile_celery.errors import WorkfileError

# Long enough for one stack to stop and for the next to load its data.
_PATIENCE_S = 60
_BOOT = "import sys; sys.path.insert(0, sys.argv[1]); from supervisor.main import main; main(*sys.argv[2:])"
_LOG_END_BYTES = 64 * 1024


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_PATIENCE_S)
        self._connection = connection
        self._unread = b""
        self._serial = 0
        self._turn = threading.RLock()
        self._owner_pid = os.getpid()
        self._supervisor_pid: int | None = None

    def ask(
        self,
        *,
        join: bool = False,
        keep_up: bool = False,
        fleet: Fleet | None = None,
        stop: Sequence[str] = (),
    ) -> Status | None:
        """The stack's status after the request, or None if the supervisor has gone or is silent."""
        with self._turn, suppress(OSError):
            self._serial += 1
            self._connection.sendall(protocol.encode(Request(self._serial, join, keep_up, fleet, stop)))
            while line := self._read_line():
                status = Status.decode(line)
                self._supervisor_pid = status.supervisor_pid
                # An answer to an earlier request is left over when Ctrl-C cut its wait short.
                if status.serial == self._serial:
                    return status
        return None

    def close(self) -> None:
        """Leave, and if that stops the stack, wait until it has stopped."""
        with self._turn, self._connection, suppress(OSError):
            if os.getpid() != self._owner_pid:
                return  # a forked process gives up its copy, and does not leave for its parent
            self._connection.shutdown(socket.SHUT_WR)
            if protocol.STOPPING in list(iter(self._read_line, b"")) and self._supervisor_pid:
                _await_exit(self._supervisor_pid)

    def _read_line(self) -> bytes:
        while b"\n" not in self._unread:
            data = self._connection.recv(65536)
            if not data:
                return b""
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line + b"\n"


def connect(folder: Path) -> Channel | None:
    """A channel to the supervisor, if one is listening."""
    address = folder / protocol.CONTROL_SOCKET
    if not address.exists():
        return None
    with plain_path(folder) as reachable:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_PATIENCE_S)
        if connection.connect_ex(str(reachable / address.name)) == 0:
            return Channel(connection)
    connection.close()
    return None


def join(folder: Path, *, keep_up: bool) -> tuple[Channel, Status]:
    """Become a user of the folder's stack, starting it if need be, and wait until Redis is ready."""
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        running = connect(folder)
        channel = running or _start_supervisor(folder)
        if channel is not None:
            try:
                status = channel.ask(join=True, keep_up=keep_up)
            except BaseException:
                channel.close()
                raise
            if status is not None and status.redis_ready:
                return channel, status
            channel.close()
            if status is not None:
                raise WorkfileError("embedded.failed", str(status.problem))
            if running is None:
                raise WorkfileError("embedded.failed", f"The embedded stack did not start: {_cause(folder)}")
        # Another command is starting the stack, or the stack was stopping as this one arrived.
        time.sleep(0.01)
    raise WorkfileError(
        "embedded.failed", f"The embedded stack in {folder} did not answer within {_PATIENCE_S} seconds."
    )


def _start_supervisor(folder: Path) -> Channel | None:
    lock = try_lock(folder / protocol.SUPERVISOR_LOCK)
    if lock is None:
        return None
    try:
        arguments = map(str, (Path(__file__).parent, find_server(), folder))
        command = [sys.executable, "-P", "-S", "-c", _BOOT, *arguments]
        # Connected from birth, so that it stops even if this process is killed in the next instant.
        ours, theirs = socket.socketpair()
        with theirs, (folder / protocol.SUPERVISOR_LOG).open("wb") as log:
            # In its own session, where a terminal's Ctrl-C does not reach.
            process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=(lock,),
                start_new_session=True,
            )
    finally:
        os.close(lock)
    threading.Thread(target=process.wait, name="workfile-supervisor-reaper", daemon=True).start()
    return Channel(ours)


def _cause(folder: Path) -> str:
    with (folder / protocol.SUPERVISOR_LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_END_BYTES))
        lines = log.read(_LOG_END_BYTES).decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "its supervisor was killed or did not answer."


def _await_exit(pid: int) -> None:
    """Sockets close an instant before their process ends."""
    deadline_s = time.monotonic() + 1
    while time.monotonic() < deadline_s:
        try:
            os.kill(pid, 0)
        except OSError:
            return
        # Some containers have nothing that reaps an orphan.
        with suppress(OSError):
            if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z"):
                return
        time.sleep(0.001)
