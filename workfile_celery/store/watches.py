"""The record of an existing Celery task whose result is awaited; see include/watches.lua."""

import uuid
from typing import Final

import msgspec

from workfile_celery.engine.inputs import AttemptUnknown
from workfile_celery.store import journal, messages
from workfile_celery.store.journal import Position, Tail
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.store import Store

CHECK_TASK: Final = "workfile.check"


class Watch(msgspec.Struct, frozen=True):
    """`seen_ms` is when the result backend last answered, and `trouble` why it does not now.

    `doubted`: the attempt has been reported as ambiguous. `abandoned`: its step has moved on.
    """

    nonce: str
    task_id: str
    sent_ms: int
    seen_ms: int
    timeout_at_ms: int | None = None
    trouble: str | None = None
    doubted: bool = False
    abandoned: bool = False


def decode_watch(text: bytes) -> Watch:
    return msgspec.json.decode(text, type=Watch)


def task_id_of(ref: AttemptRef) -> str:
    """A UUID, as the app's own ids are."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"workfile:{ref.run}:{ref.key}"))


def _check_message(ref: AttemptRef) -> str:
    id = f"{messages.task_id(ref.run, ref.step, ref.attempt)}-check"
    shown = messages.shown_keywords(ref)
    name = f"{ref.action} (check)"
    return messages.envelope(CHECK_TASK, id, messages.CONTROL_QUEUE, ref, shown, ref.run, name).decode()


def begin(store: Store, ref: AttemptRef, nonce: str, lease_ms: int, left_ms: int | None) -> bool:
    """Record that the task may be sent. Returns False if the claim is no longer good, and it must not be."""
    verdict = store.script(
        "begin_watch",
        run=ref.run,
        attempt=ref.key,
        nonce=nonce,
        task_id=task_id_of(ref),
        message=_check_message(ref),
        lease_ms=lease_ms,
        left_ms=left_ms,
    )
    return bool(verdict == b"watching")


def read(store: Store, ref: AttemptRef) -> tuple[int, Watch | None]:
    """Return the time, and the watch if there still is one."""
    now_ms, stored = store.script("read_watch", run=ref.run, attempt=ref.key)
    return now_ms, decode_watch(stored) if stored else None


def read_tail(store: Store, ref: AttemptRef, position: Position) -> Tail | None:
    """Return the journal's tail, if the watch is still there."""
    _, _, *tail = store.script(
        "read_watch", run=ref.run, attempt=ref.key, after=position.after, seen=position.seen
    )
    return journal.as_tail(tail[0]) if tail else None


def go_on(
    store: Store,
    ref: AttemptRef,
    pause_ms: int,
    *,
    sent: bool = False,
    seen_ms: int | None = None,
    trouble: str | None = None,
    doubt: AttemptUnknown | None = None,
) -> None:
    """Set the time of the next check. Once the task is `sent`, its sender's lease ends."""
    store.script(
        "continue_watch",
        run=ref.run,
        attempt=ref.key,
        pause_ms=pause_ms,
        sent=sent,
        seen_ms=seen_ms,
        trouble=trouble,
        doubt=doubt and store.codec.pack(doubt),
    )


def end(store: Store, ref: AttemptRef) -> None:
    store.script("continue_watch", run=ref.run, attempt=ref.key)
