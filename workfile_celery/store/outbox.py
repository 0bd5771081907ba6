"""What Redis remembers of the rows of an outbox.

The script that carries out a row also notes its id, with no expiry. A row that outlives its sender is
therefore never carried out again, however late it is found. The note starts to expire once the row is gone.
"""

from typing import Final

from workfile_celery.store.store import Store

# For a sender that had read the row before it was deleted, and a database that fails over to an older state.
_KEPT_MS: Final = 24 * 3_600_000


def note_of(row: str | None) -> str | None:
    """Return the name of the row's note among the idempotency keys, which are otherwise digests."""
    return None if row is None else f"outbox:{row}"


def was_sent(store: Store, row: str) -> bool:
    """Return whether the row has been carried out, so durably that it may be deleted."""
    key = store.keys("idempotency", note_of(row))
    if not store.command("EXISTS", key):
        return False
    # Its sender may still be waiting for the replicas.
    return bool(store.replicated("carries_on", "write", command="EXISTS", key=key, arguments=[]))


def forget(store: Store, row: str) -> None:
    """Let the note of a deleted row expire."""
    store.command("PEXPIRE", store.keys("idempotency", note_of(row)), _KEPT_MS)
