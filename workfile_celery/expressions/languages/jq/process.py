"""Asking a helper process to run jq, which cannot be interrupted in the process that calls it."""

import atexit
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import Fault

_HELPER: Final = Path(__file__).with_name("helper.py")
_KEPT_IDLE: Final = 4
_idle: Final[list["subprocess.Popen[bytes]"]] = []


class JqError(Exception):
    """Its text is jq's own."""


def ask(program: str, given: bytes, seconds: float) -> bytes:
    """The text that the program outputs for the JSON `given`. With none given, it is only compiled."""
    request = b"%f\n%s\n%s\n" % (max(seconds, 0.001), json.dumps(program).encode(), given)
    try:
        answer = _exchange(_idle.pop(), request)
    except IndexError:
        answer = None
    # A helper that had been in use may have died of something else, so a new one has the last word.
    if answer is None or (isinstance(answer, int) and answer != -signal.SIGPROF):
        answer = _exchange(_start(), request)
    if isinstance(answer, int):
        if answer == -signal.SIGPROF:
            message = f"jq ran for more than {seconds:g} s (limits.expression_cost)."
            raise Fault(message, "flow.limit")
        raise Fault("jq needed too much memory, or went too deep.", "flow.limit")
    if answer.startswith(b"!"):
        raise JqError(json.loads(answer[1:]))
    return answer[1:]


def _exchange(helper: "subprocess.Popen[bytes]", request: bytes) -> bytes | int:
    """The answer, or the status with which the helper ended."""
    assert helper.stdin and helper.stdout
    answer = b""
    try:
        with contextlib.suppress(BrokenPipeError):
            helper.stdin.write(request)
            helper.stdin.flush()
            answer = helper.stdout.readline()
    finally:
        is_whole = answer.endswith(b"\n")
        if is_whole and len(_idle) < _KEPT_IDLE:
            _idle.append(helper)
        else:
            _end(helper)
    return answer if is_whole else helper.returncode


def _start() -> "subprocess.Popen[bytes]":
    found = importlib.util.find_spec("jq")
    if found is None or found.origin is None:
        raise WorkfileError("unsupported.feature", "jq is not installed. Run: pip install jq")
    try:
        helper = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_HELPER), str(Path(found.origin).parent)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Some builds of Python cannot start without it. The helper clears it before jq runs.
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            cwd="/",
            start_new_session=True,
        )
    except OSError as error:
        raise WorkfileError("unsupported.feature", f"jq cannot be started: {error.strerror}.") from None
    assert helper.stdout
    # A helper that cannot start is this machine's fault, and must not fail a run.
    if not helper.stdout.readline():
        _end(helper)
        raise WorkfileError("unsupported.feature", "jq cannot be started: its process ended at once.")
    return helper


def _end(helper: "subprocess.Popen[bytes]") -> None:
    helper.kill()
    helper.wait()
    _close(helper)


def _close(helper: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (helper.stdin, helper.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()


def _disown() -> None:
    """A forked process must not share its parent's pipes."""
    while _idle:
        helper = _idle.pop()
        helper.returncode = 0
        _close(helper)


@atexit.register
def _end_all() -> None:
    while _idle:
        _end(_idle.pop())


os.register_at_fork(after_in_child=_disown)
