"""What an action or a poll knows about the attempt that it runs in."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, BinaryIO, SupportsFloat

from workfile_celery.plan.files import File
from workfile_celery.plan.typed import to_python
from workfile_celery.plan.values import Value
from workfile_celery.sdk.files import FileWriter, creating, opened
from workfile_celery.sdk.keeping import Keeper
from workfile_celery.sdk.plain import NotJson, to_plain


@dataclass(frozen=True, kw_only=True)
class Context:
    """`step` is the step path, and `attempt` counts from 1.

    `reissued` says that an earlier attempt had no definite result, so its effect may be there already.

    `connection` has the connector's connection type. `log` keeps secrets out of what it writes.
    `emit(name, payload)` publishes an event, and `now()` reads the clock that all workers share.

    `checkpoint` is what this or an earlier attempt of the step last saved, and otherwise None.
    """

    run_id: str
    workflow: str
    step: str
    attempt: int
    connection: Any = field(repr=False)
    log: "logging.LoggerAdapter[Any] | logging.Logger" = field(repr=False)
    emit: Callable[[str, Any], object] = field(repr=False)
    now: Callable[[], datetime] = field(repr=False)
    reissued: bool = False
    checkpoint: Any = field(default=None, repr=False, compare=False)
    _keeper: Keeper = field(default=Keeper(), repr=False)
    # A `runtime.host.Host`, for the connectors that are part of the platform. It is not public.
    _host: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        publish = self.emit

        def emit(name: str, payload: Any = None) -> None:
            try:
                plain = to_plain(payload)
            except NotJson as problem:
                raise ValueError(f"The payload of the event {problem}.") from None
            publish(name, plain)

        object.__setattr__(self, "emit", emit)

    def progress(
        self,
        done: SupportsFloat | str | None = None,
        total: SupportsFloat | None = None,
        message: str | None = None,
    ) -> None:
        """Say how far the action has got. It never blocks, so call it for every row.

        Text alone is taken for the `message`.
        """
        if isinstance(done, str) and total is None and message is None:
            done, message = None, done
        self._keeper.report(_amount(done), _amount(total), None if message is None else str(message))

    def open_file(self, file: File) -> BinaryIO:
        """Return the file's content as a binary stream, for a `with` block. Raises `FileError`."""
        return opened(self._keeper.contents(), file)

    def create_file(self, name: str, type: str | None = None) -> AbstractContextManager[FileWriter]:
        """Return a `with` block that gives a binary stream. After the block, the stream's `file` is complete.

        The media `type` follows from the name by default. If the block raises, nothing is kept.
        """
        return creating(self._keeper.contents(), name, type)

    def save_checkpoint(self, value: Any) -> None:
        """Store `value` durably, as the `checkpoint` of the step's next attempt.

        If the step has moved on without this attempt, nothing is stored and the action is interrupted.
        """
        if threading.current_thread().name == "workfile-async":
            raise RuntimeError("This would block every async action. Use `await ctx.asave_checkpoint(...)`.")
        self._save(_plain_checkpoint(value))

    async def asave_checkpoint(self, value: Any) -> None:
        """Do what `save_checkpoint` does, without blocking the event loop."""
        # Importing asyncio costs more than the rest of the SDK.
        import asyncio

        await asyncio.to_thread(self._save, _plain_checkpoint(value))

    def _save(self, plain: Value) -> None:
        self._keeper.save(plain)
        object.__setattr__(self, "checkpoint", to_python(plain))


def _amount(given: Any) -> float | None:
    if given is None or type(given) is int:
        return given
    if not hasattr(given, "__float__"):
        raise TypeError(f"`done` and `total` of ctx.progress are numbers, not a {type(given).__name__}.")
    return float(given)


def _plain_checkpoint(value: Any) -> Value:
    try:
        return to_plain(value)
    except NotJson as problem:
        raise ValueError(f"The checkpoint {problem}.") from None
