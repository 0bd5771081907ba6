"""Checking the blob store: from here, as other processes have found it, and whether it is being swept."""

from collections.abc import Iterator
from typing import Final

from workfile_celery.doctor.redis_checks import Finding
from workfile_celery.errors import WorkfileError
from workfile_celery.store.store import Store, StoreUnavailable

_LATELY_MS: Final = 120_000
_SWEPT_WITHIN_MS: Final = 600_000
_MEANWHILE: Final = "Meanwhile new large values stay in Redis, and runs that need a blob wait."
_SET_IT: Final = "Set WORKFILE_BLOB_URL, the same for every process."


def check_blobs(store: Store, *, is_embedded: bool) -> Iterator[Finding]:
    blobs, state = store.blobs, store.blobs.ledger.state()
    if not blobs.is_configured:
        if state.is_used:
            message = "The fleet has a blob store, and this process cannot read the large values in it."
            yield Finding("blobs", "fault", message, _SET_IT)
        else:
            yield Finding("blobs", "ok", "No blob store is set, so large values stay in Redis.")
        return
    try:
        blobs.probe()
    except StoreUnavailable:
        raise
    except WorkfileError as refusal:
        yield Finding("blobs", "fault", f"{refusal.message} {_MEANWHILE}")
        return
    yield Finding("blobs", "ok", f"The blob store at {blobs.folder.address} takes writes.")
    if state.problem and state.problem_age_ms < _LATELY_MS:
        message = f"A process could not store a value {state.problem_age_ms // 1000} s ago. {state.problem}"
        yield Finding("blobs", "warning", message)
    # The embedded stack has no beat between commands.
    if state.overdue_ms > _SWEPT_WITHIN_MS and not is_embedded:
        message = f"No beat has deleted unused blobs for {state.overdue_ms // 60_000} minutes."
        yield Finding("blobs", "warning", message, "Give the beat WORKFILE_BLOB_URL.")
