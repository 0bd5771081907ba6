"""Helper processes, for work that cannot be interrupted or bounded in the process that wants it.

A helper writes a line when it is ready, and then a line for each request. It sets its own limits, and the
system ends it with `SIGPROF` when a request outruns its processor time.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from workfile_celery.errors import WorkfileError

_KEPT_IDLE: Final = 4
_Helper: TypeAlias = "subprocess.Popen[bytes]"


class OutOfTime(Exception):
    pass


class OutOfMemory(Exception):
    """The helper ended without an answer, as it does when it has no memory or stack left."""


class Helpers:
    """The helpers of one kind. `arguments` gives Python's, and they see only the variables `passed`."""

    def __init__(self, name: str, arguments: Callable[[], Sequence[str]], passed: Sequence[str] = ()) -> None:
        self._name = name
        self._arguments = arguments
        # Some builds of Python cannot start without it.
        self._passed = ("LD_LIBRARY_PATH", *passed)
        self.idle: list[_Helper] = []
        atexit.register(self.end_all)
        os.register_at_fork(after_in_child=self._disown)

    def ask(self, request: bytes) -> bytes:
        """Return the line that answers the request. Raises `OutOfTime` or `OutOfMemory`."""
        try:
            answer = self._exchange(self.idle.pop(), request)
        except IndexError:
            answer = None
        # A helper that had been in use may have died of something else, so a new one has the last word.
        if answer is None or (isinstance(answer, int) and answer != -signal.SIGPROF):
            answer = self._exchange(self._start(), request)
        if isinstance(answer, int):
            raise OutOfTime if answer == -signal.SIGPROF else OutOfMemory
        return answer

    def end_all(self) -> None:
        while self.idle:
            _end(self.idle.pop())

    def _exchange(self, helper: _Helper, request: bytes) -> bytes | int:
        """Return the answer, or the status with which the helper ended."""
        assert helper.stdin and helper.stdout
        answer = b""
        try:
            with contextlib.suppress(BrokenPipeError):
                helper.stdin.write(request)
                helper.stdin.flush()
                answer = helper.stdout.readline()
        finally:
            is_whole = answer.endswith(b"\n")
            if is_whole and len(self.idle) < _KEPT_IDLE:
                self.idle.append(helper)
            else:
                _end(helper)
        return answer if is_whole else helper.returncode

    def _start(self) -> _Helper:
        environment = os.environ  # noqa: TID251 (passed on to a program)
        try:
            helper = subprocess.Popen(
                [sys.executable, *self._arguments()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: environment[name] for name in self._passed if name in environment},
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise self._cannot_start(error.strerror) from None
        assert helper.stdout
        # A helper that cannot start is this machine's fault, and must not fail a run.
        if not helper.stdout.readline():
            _end(helper)
            raise self._cannot_start("its process ended at once")
        return helper

    def _cannot_start(self, cause: str | None) -> WorkfileError:
        return WorkfileError("unsupported.feature", f"{self._name} cannot be started: {cause}.")

    def _disown(self) -> None:
        """A forked process must not share its parent's pipes."""
        while self.idle:
            helper = self.idle.pop()
            helper.returncode = 0
            _close(helper)


def _end(helper: _Helper) -> None:
    helper.kill()
    helper.wait()
    _close(helper)


def _close(helper: _Helper) -> None:
    for pipe in filter(None, (helper.stdin, helper.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
