"""Running a program in a process group that cannot outlive the call, or the worker."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from workfile_celery.sdk import ActionError

# The guard leads the group and waits on a pipe from the worker. However the worker dies, the pipe closes.
_GUARD = "trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU PIPE; echo; read -r _; kill -s KILL 0"
_GRACE_S = 2.0
_LONGEST_PAUSE_S = 0.05
_CHUNK_BYTES = 65_536


@dataclass(frozen=True, repr=False)
class Command:
    program: str
    args: Sequence[str]
    stdin: bytes
    env: Mapping[str, str]
    folder: Path
    timeout_s: float
    max_output_bytes: int


@dataclass
class Output:
    content: bytearray = field(default_factory=bytearray)
    truncated: bool = False

    def add(self, chunk: bytes, limit_bytes: int) -> None:
        room = limit_bytes - len(self.content)
        self.content += chunk[:room]
        self.truncated |= len(chunk) > room


@dataclass(frozen=True)
class Ended:
    """`status` is negative for a signal, and None after a timeout."""

    status: int | None
    stdout: Output
    stderr: Output


def run(command: Command) -> Ended:
    with (
        _guarded_group() as group,
        _started(command, group) as child,
        selectors.DefaultSelector() as selector,
    ):
        pipes = _Pipes(child, command, selector)
        status = pipes.serve(command.timeout_s)
        if status is None:
            _signal(group, signal.SIGTERM)
            pipes.serve(_GRACE_S)
        _signal(group, signal.SIGKILL)
        pipes.drain()
        return Ended(status, pipes.stdout, pipes.stderr)


@contextmanager
def dialogue(command: Command) -> Iterator["Dialogue"]:
    """At the end the program's input is closed, and it has a moment to stop by itself."""
    with (
        _guarded_group() as group,
        _started(command, group) as child,
        selectors.DefaultSelector() as selector,
    ):
        program = Dialogue(child, command, selector)
        yield program
        program.hang_up()


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


@contextmanager
def _guarded_group() -> Iterator[int]:
    """The guard is reaped last, so that no other process can have taken the group's id."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD], stdin=pipe, stdout=pipe, env={}, process_group=0
    ) as guard:
        try:
            assert guard.stdout
            guard.stdout.readline()
            yield guard.pid
        finally:
            _signal(guard.pid, signal.SIGKILL)


@contextmanager
def _started(command: Command, group: int) -> Iterator["subprocess.Popen[bytes]"]:
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            command.args,
            executable=command.program,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=command.folder,
            env=command.env,
            process_group=group,
        )
    except OSError as error:
        raise ActionError("shell.start", f"{command.args[0]} cannot be started: {error.strerror}.") from None
    with child:
        try:
            yield child
        finally:
            # Leaving the block waits for the child, which may itself have left the group.
            _signal(group, signal.SIGKILL)
            child.kill()


class _Pipes:
    """Unlike `communicate`, it bounds the output, and does not wait for a background process's end of it."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", command: Command, selector: selectors.BaseSelector
    ) -> None:
        assert child.stdin and child.stdout and child.stderr
        self.stdout, self.stderr = Output(), Output()
        self._child, self._selector, self._stdin = child, selector, child.stdin
        self._unsent, self._limit_bytes = memoryview(command.stdin), command.max_output_bytes
        os.set_blocking(child.stdin.fileno(), False)
        selector.register(child.stdin, selectors.EVENT_WRITE)
        selector.register(child.stdout, selectors.EVENT_READ, self.stdout)
        selector.register(child.stderr, selectors.EVENT_READ, self.stderr)

    def serve(self, timeout_s: float) -> int | None:
        deadline_s = time.monotonic() + timeout_s
        while self._child.poll() is None and (left_s := deadline_s - time.monotonic()) > 0:
            if self._selector.get_map():
                self._exchange(min(left_s, _LONGEST_PAUSE_S))
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(left_s)
        return self._child.returncode

    def drain(self) -> None:
        deadline_s = time.monotonic() + _GRACE_S
        while self._selector.get_map() and self._exchange(0) and time.monotonic() < deadline_s:
            pass

    def _exchange(self, timeout_s: float) -> bool:
        ready = self._selector.select(timeout_s)
        for key, _ in ready:
            if key.data is None:
                self._feed()
            elif chunk := os.read(key.fd, _CHUNK_BYTES):
                key.data.add(chunk, self._limit_bytes)
            else:
                self._selector.unregister(key.fileobj)
        return bool(ready)

    def _feed(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent[:_CHUNK_BYTES]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._selector.unregister(self._stdin)
            self._all_sent()

    def _all_sent(self) -> None:
        self._stdin.close()


class NoLine(Exception):
    """Its text says what the program did instead, such as "ended"."""


class Dialogue(_Pipes):
    """Lines to and from a program. The command's timeout bounds them all, and its limit each line."""

    def __init__(
        self, child: "subprocess.Popen[bytes]", command: Command, selector: selectors.BaseSelector
    ) -> None:
        super().__init__(child, command, selector)
        self._deadline_s = time.monotonic() + command.timeout_s
        self._longest_line_bytes = command.max_output_bytes
        # Room for the chunk that ends a line to hold the start of the next.
        self._limit_bytes += _CHUNK_BYTES

    def write(self, line: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + line)
        if self._stdin not in self._selector.get_map():
            self._selector.register(self._stdin, selectors.EVENT_WRITE)

    def read_line(self) -> bytes:
        unread = self.stdout.content
        while time.monotonic() < self._deadline_s:
            if (end := unread.find(b"\n", 0, self._longest_line_bytes + 1)) >= 0:
                line = bytes(unread[:end])
                del unread[: end + 1]
                return line
            if len(unread) > self._longest_line_bytes:
                raise NoLine("wrote a line longer than the connection's max_output_bytes")
            has_ended = self._child.poll() is not None
            if not self._exchange(0 if has_ended else _LONGEST_PAUSE_S) and has_ended:
                raise NoLine("ended")
        raise NoLine("ran out of time")

    def hang_up(self) -> None:
        if self._stdin in self._selector.get_map():
            self._selector.unregister(self._stdin)
        self._stdin.close()
        self.serve(_GRACE_S)

    def _all_sent(self) -> None:
        """The input stays open for the next line."""
