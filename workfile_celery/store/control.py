"""Taking the control queue's messages straight from Redis, as a worker's deciding process does."""

from typing import Any, NamedTuple

import msgspec

from workfile_celery.store import messages
from workfile_celery.store.store import Store


class Decide(msgspec.Struct, frozen=True):
    run: str


class Admit(msgspec.Struct, frozen=True):
    workflow_id: str


class Other(NamedTuple):
    """A message that needs a slot, such as a poll that an earlier release asked for."""

    envelope: bytes


class _Headers(msgspec.Struct):
    task: str


class _Envelope(msgspec.Struct):
    headers: _Headers
    body: str


def take(store: Store, wait_s: float) -> Decide | Admit | Other | None:
    """Return the oldest message, or None if none comes in time. The beat sends again one that is lost."""
    taken = store.command("BRPOP", store.keys("queue", messages.CONTROL_QUEUE), wait_s)
    return _read(taken[1]) if taken else None


def pass_on(store: Store, message: Other) -> None:
    """Leave the message for a worker's pool."""
    store.write("LPUSH", store.keys("queue", messages.POLLS_QUEUE), message.envelope)


def _read(text: bytes) -> Decide | Admit | Other:
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.headers.task == messages.DECIDE_TASK:
            return msgspec.json.decode(envelope.body, type=tuple[Any, Decide, Any])[1]
        if envelope.headers.task == messages.ADMIT_TASK:
            return msgspec.json.decode(envelope.body, type=tuple[Any, Admit, Any])[1]
    except msgspec.DecodeError:
        # Celery knows more encodings, and reports a message that it cannot read either.
        pass
    return Other(text)
