"""What a connector runs at a process's start, and around each attempt."""

import inspect
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from workfile_celery.sdk.context import Context
from workfile_celery.sdk.errors import ActionError, DeclarationError

Result = TypeVar("Result")


class Hooks:
    def __init__(self) -> None:
        self._starts: list[Callable[[], object]] = []
        self._arounds: list[Callable[[Context], AbstractContextManager[object]]] = []
        # How many start hooks have returned, by process id.
        self._started: dict[int, int] = {}
        self._starting = threading.Lock()

    def add_start(self, function: Callable[..., Any]) -> None:
        _check(function, "no arguments")
        if inspect.isgeneratorfunction(function):
            raise DeclarationError("it must not yield")
        self._starts.append(function)

    def add_around(self, function: Callable[..., Any]) -> None:
        _check(function, "one argument, the context", None)
        self._arounds.append(contextmanager(function) if inspect.isgeneratorfunction(function) else function)

    def has_started(self) -> bool:
        return not self._starts or self._started.get(os.getpid()) == len(self._starts)

    def start(self) -> None:
        """Call the start hooks that have not yet returned in this process. One that raises stays due."""
        pid = os.getpid()
        with self._starting:
            for number in range(self._started.get(pid, 0), len(self._starts)):
                self._starts[number]()
                self._started[pid] = number + 1

    def around(self, ctx: Context, call: Callable[[], Result]) -> Result:
        """Return what `call` returns inside the attempt hooks, the first declared outermost.

        A hook can replace the call's exception, but not swallow it: there would be no result to go on with.
        """
        if not self._arounds:
            return call()
        with ExitStack() as stack:
            for hook in self._arounds:
                try:
                    stack.enter_context(hook(ctx))
                except Exception as error:
                    failure: BaseException = _not_called(ctx, error)
                    raise failure from None
            try:
                result = call()
            except BaseException as error:
                failure = error
                raise
            return result
        raise failure


def _not_called(ctx: Context, error: Exception) -> ActionError:
    """Return a definite failure, since the action itself has not begun."""
    if isinstance(error, ActionError):
        return error
    ctx.log.error("A hook raised an exception before the action was called.", exc_info=error)
    message = f"The action was not called, because its hook raised {type(error).__name__}: {error}"
    return ActionError("action.hook", message.removesuffix(": "), retryable=True)


def _check(function: Callable[..., Any], takes: str, *arguments: object) -> None:
    if not callable(function):
        raise DeclarationError("it must be a function")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(inspect.unwrap(function)):
        raise DeclarationError("it must not be async, even if the actions are")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise DeclarationError(f"it must take {takes}") from None
