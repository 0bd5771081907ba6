"""The pins that keep a value's blob until a record holds it, and taking away those that none will."""

import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Final, ParamSpec, TypeVar

from greenlet import getcurrent  # type: ignore[import-untyped]

from workfile_celery.errors import WorkfileError
from workfile_celery.store.blobs.content import Blobs

P = ParamSpec("P")
T = TypeVar("T")

_SALT: Final = os.urandom(16).hex()
# For each store, the pin of the call under `unpinning`, and the names that it is on.
_of_call: Final = ContextVar[dict[Blobs, tuple[str, set[str]]] | None]("pins", default=None)


def put(blobs: Blobs, content: bytes, *, sensitive: bool) -> tuple[str, str]:
    """Store a value's bytes, and return their name and their pin."""
    if (taken := _of_call.get()) is None:
        pin, names = _own_pin(), set[str]()
    else:
        pin, names = taken.setdefault(blobs, (uuid.uuid4().hex[:16], set()))
    names.add(name := blobs.put(content, pin, sensitive=sensitive))
    return name, pin


def unpinning(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that has stored all the records that it packs, or given them up, when it ends.

    The blobs of a refused or duplicate request then go at once, not after a day. The pins stay if the
    function ends without Redis's answer, since the record may still be on its way.
    """

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        taken: dict[Blobs, tuple[str, set[str]]] = {}
        outer, is_answered = _of_call.set(taken), False
        try:
            result = function(*arguments, **options)
            is_answered = True
            return result
        except WorkfileError as refusal:
            is_answered = refusal.code != "redis.unreachable"
            raise
        finally:
            _of_call.reset(outer)
            if taken and is_answered:
                # The function's outcome stands, and a pin that is left lapses.
                with suppress(WorkfileError):
                    for blobs, (pin, names) in taken.items():
                        blobs.unpin(names, pin)

    return call


def leave() -> None:
    """Keep `unpinning` from taking away the pins so far, whose holders come after its function has ended."""
    if taken := _of_call.get():
        taken.clear()


def _own_pin() -> str:
    """Return the pin of this thread or greenlet, so that packing a record again leaves none behind."""
    return hashlib.sha256(f"{_SALT} {os.getpid()} {id(getcurrent())}".encode()).hexdigest()[:16]
