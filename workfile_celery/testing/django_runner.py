"""A fleet in memory for each test of `manage.py test`, which has no hook for an app to do that with.

Clients and outboxes call `intercept` before each operation, and it finds the running test on the stack.
"""

import sys
import threading
import unittest
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Final

import greenlet  # type: ignore[import-untyped]

from workfile_celery.client import operations

if TYPE_CHECKING:
    from workfile_celery.testing.fleet.library import Library

_TAG: Final = "workfile_fleet"
_TEST_CODE: Final = (unittest.TestCase.run.__code__, unittest.TestCase.debug.__code__)
_CLASS_METHODS: Final = ("setUpClass", "tearDownClass")

_lock: Final = threading.Lock()
_libraries: Final[dict[Path, "Library"]] = {}
_block: Final = ExitStack()
_owner: object = None


def intercept() -> None:
    """Give the running test a new fleet in memory, unless it has one or is tagged to use Redis."""
    global _owner
    owner = _running()
    with _lock:
        if owner is not _owner:
            _block.close()
            _owner = owner
        if owner is not None and not _is_tagged(owner) and not operations.is_substituted():
            from workfile_celery.testing.tester import Tester

            _block.enter_context(Tester(libraries=_libraries))


def _running() -> object:
    """Return the test, the class that is being set up, or else the runner's module. None outside a runner."""
    runner, owner = None, None
    for frame in _frames():
        if frame.f_globals.get("__name__") == operations.DJANGO_RUNNER:
            runner = sys.modules[operations.DJANGO_RUNNER]
        elif frame.f_code in _TEST_CODE:
            owner = frame.f_locals["self"]
        elif frame.f_code.co_name in _CLASS_METHODS:
            owner = frame.f_locals.get("cls", owner)
    return runner and (runner if owner is None else owner)


def _frames() -> Iterator[FrameType]:
    """Yield those of every thread, for a live server, and of the greenlets that this one was started from."""
    tops: list[FrameType | None] = list(sys._current_frames().values())
    parent = greenlet.getcurrent().parent
    while parent is not None:
        tops.append(parent.gr_frame)
        parent = parent.parent
    for frame in tops:
        while frame:
            yield frame
            frame = frame.f_back


def _is_tagged(owner: object) -> bool:
    method = getattr(owner, getattr(owner, "_testMethodName", ""), None)
    return any(_TAG in getattr(each, "tags", ()) for each in (owner, method))
