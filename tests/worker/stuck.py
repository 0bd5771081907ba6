"""A connector whose writes hang in ways that no signal ends."""

import ctypes
import os
import time

from bank import _enter

from workfile_celery.sdk import Connector, Context

stuck = Connector("stuck", version="1.0.0")


@stuck.action()
def in_c(ctx: Context) -> None:
    """Locks a mutex twice, through a handle that does not release the interpreter's lock."""
    _enter(ctx, "hung")
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


@stuck.action()
def deaf(ctx: Context) -> None:
    _enter(ctx, "hung")
    while True:
        try:
            time.sleep(60)
        except BaseException:
            continue


@stuck.action()
def reporting(ctx: Context) -> None:
    _enter(ctx, "hung")
    while True:
        ctx.progress(time.monotonic())
        time.sleep(0.05)


@stuck.action(effect="read")
def pid(ctx: Context) -> int:
    return os.getpid()
