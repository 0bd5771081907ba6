"""Freeing a worker's slot from an action whose result nobody waits for, where the pool allows.

The engine enforces timeouts on every pool. Only one that runs each action in a process's main thread
(prefork, solo) can also stop the action.
"""

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Final

from celery.exceptions import WorkerShutdown, WorkerTerminate

# How long an interrupted action has to clean up before its process is ended.
_GRACE_S: Final = 5.0
_LONGEST_TIMER_S: Final = 10_000_000.0


class Interrupted(BaseException):
    """Not an `Exception`, so that an action's own handlers do not swallow it."""


class _Process:
    enabled = False
    # Where the watchdog writes. None unless the process is a pool child, which may be ended and replaced.
    stderr: int | None = None
    calling = False
    abandonable: object = None


def enable(*, own_process: bool) -> None:
    _Process.enabled = True
    _Process.stderr = os.dup(2) if own_process else None
    signal.signal(signal.SIGALRM, _interrupt)


def _interrupt(*_: object) -> None:
    if _Process.calling:
        _Process.calling = False
        raise Interrupted


@contextmanager
def interruptible(timeout_s: float | None, abandonable: object) -> Iterator[None]:
    """Raise `Interrupted` in the block at the timeout, or on `abandon(abandonable)`."""
    if not _Process.enabled:
        yield
        return
    timed = timeout_s is not None and timeout_s < _LONGEST_TIMER_S
    try:
        _Process.calling, _Process.abandonable = True, abandonable
        if timeout_s is not None and timed:
            signal.signal(signal.SIGALRM, _interrupt)
            signal.setitimer(signal.ITIMER_REAL, timeout_s)
            if _Process.stderr is not None:
                # This watchdog needs no interpreter lock, so it also ends an action that is stuck in C.
                faulthandler.dump_traceback_later(timeout_s + _GRACE_S, file=_Process.stderr, exit=True)
        yield
    finally:
        _Process.calling, _Process.abandonable = False, None
        if timed:
            signal.setitimer(signal.ITIMER_REAL, 0)
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def sigterm_deferred() -> Iterator[Callable[[], bool]]:
    """Hold SIGTERM back until the block ends, and yield a function that says whether it has come.

    Many supervisors signal every process of a worker, and a pool child would exit in mid-attempt.
    """
    if _Process.stderr is None:
        yield lambda: False
        return
    received = False

    def defer(_number: int, _frame: FrameType | None) -> None:
        nonlocal received
        received = True
        _signal.signal(signal.SIGTERM, usual)

    # The public module's wrappers take ten times as long, trying to turn each handler into an enum.
    usual = _signal.getsignal(signal.SIGTERM)
    _signal.signal(signal.SIGTERM, defer)
    try:
        yield lambda: received
    finally:
        _signal.signal(signal.SIGTERM, usual)
        if received:
            signal.raise_signal(signal.SIGTERM)


def is_shutdown(error: BaseException) -> bool:
    """Whether a signal raised this, and not the action. A pool child exits with `signal - 256`."""
    code = error.code if isinstance(error, SystemExit) else None
    return isinstance(error, WorkerShutdown | WorkerTerminate) or (
        isinstance(code, int) and 0 < code + 256 < signal.NSIG
    )


def abandon(abandonable: object) -> None:
    main = threading.main_thread().ident
    if _Process.abandonable is abandonable and main is not None:
        signal.pthread_kill(main, signal.SIGALRM)
