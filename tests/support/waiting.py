"""Waiting on a condition, so that no test has to guess how long to sleep."""

import time


def wait_until(condition, timeout=30, what=""):
    """Call `condition` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause_s = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}; last saw {value!r}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.1)
    return value
