"""The record of an existing Celery task whose result is awaited; see include/watches.lua."""

import uuid
from typing import Final

import msgspec

from workfile_celery.store import messages
from workfile_celery.store.messages import AttemptRef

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


def check_message(ref: AttemptRef) -> str:
    id = f"{messages.task_id(ref.run, ref.step, ref.attempt)}-check"
    shown = f"workflow={ref.workflow!r}, step={ref.step!r}, attempt={ref.attempt}"
    return messages.envelope(CHECK_TASK, id, messages.CONTROL_QUEUE, ref, shown, root_id=ref.run).decode()
