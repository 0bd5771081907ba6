"""An operator's abandoning of an attempt, and how its worker hears of that."""

from collections.abc import Sequence
from typing import NamedTuple

from workfile_celery.engine.inputs import AttemptClaimed, AttemptUnknown
from workfile_celery.store import records
from workfile_celery.store.messages import attempt_key
from workfile_celery.store.store import Store


class Abandoned(NamedTuple):
    """An abandoned attempt for which `process` has stored no result."""

    process: str
    run: str
    attempt: str
    claimed_ago_ms: int
    abandoned_ago_ms: int


def is_unanswered(store: Store, run: str, claim: AttemptClaimed) -> bool:
    """Return whether the worker that claimed the attempt has yet to store a result."""
    return bool(store.command("HEXISTS", store.keys("work", run), attempt_key(claim.path, claim.attempt)))


def abandon(store: Store, run: str, claim: AttemptClaimed, claimed_ms: int, unknown: AttemptUnknown) -> bool:
    """Store `unknown`, and leave word for the claim's process. Returns False if a result came first."""
    verdict = store.replicated(
        "any",
        "abandon",
        run=run,
        attempt=attempt_key(claim.path, claim.attempt),
        input=records.encode(unknown, store.codec),
        process=claim.worker,
        claimed_ms=claimed_ms,
    )
    return bool(verdict == b"abandoned")


def read(store: Store, processes: Sequence[str]) -> list[Abandoned]:
    return [
        Abandoned(process.decode(), run.decode(), attempt.decode(), claimed_ago_ms, abandoned_ago_ms)
        for process, run, attempt, claimed_ago_ms, abandoned_ago_ms in store.script(
            "read_abandoned", processes=processes
        )
    ]
