"""What an attempt waits for when that is not in the journal: a connection's limits, or a Celery task."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from workfile_celery.engine.state import Step
from workfile_celery.store.messages import attempt_key
from workfile_celery.store.store import Store
from workfile_celery.store.watches import decode_watch


@dataclass(frozen=True)
class AttemptWait:
    """`subject` follows the words "waits for"."""

    kind: Literal["connection", "task"]
    subject: str
    detail: str = ""


def attempt_waits(store: Store, run: str, steps: Iterable[Step]) -> dict[str, AttemptWait]:
    """By step path."""
    paths = {
        attempt_key(step.path, step.attempts.number): step.path
        for step in steps
        if step.attempts and step.attempts.number and step.attempts.outcome is None
    }
    rows = store.script("read_attempt_waits", run=run, attempts=list(paths)) if paths else []
    return {
        paths[attempt.decode()]: _task(*rest) if kind == b"task" else _line(*rest)
        for attempt, kind, *rest in rows
    }


def _task(stored: bytes) -> AttemptWait:
    watch = decode_watch(stored)
    return AttemptWait("task", f"the Celery task {watch.task_id}", watch.trouble or "")


def _line(
    connection: bytes, ahead: int, taken: int, concurrency: bytes, rate: bytes, per_ms: bytes
) -> AttemptWait:
    if concurrency and (taken >= int(concurrency) or not rate):
        key, allows = "concurrency", f"{int(concurrency)} at a time"
    else:
        key, allows = "rate_limit", f"{int(rate)} in {int(per_ms) / 1000:.12g} s"
    subject = f"the {key} of the connection {unquote(connection.decode())}"
    return AttemptWait("connection", subject, f"It allows {allows}. Attempts ahead of this one: {ahead}.")
