"""Keeping the files that unsent rows refer to, since the blob store's sweeper cannot see an outbox."""

from typing import Final

from workfile_celery.outbox.table import Row
from workfile_celery.store.blobs.ledger import USED
from workfile_celery.store.blobs.notes import blobs_in
from workfile_celery.store.store import Store

# A row may be discarded or deleted at any time, so its pins lapse unless a sweep renews them.
RENEWED_EVERY_S: Final = 3600.0
_KEPT_MS: Final = 7 * 24 * 3_600_000


def files_of(row: Row) -> set[str]:
    """Return the names of the row's blobs, which need no key."""
    return blobs_in(bytes(row.data), with_secrets=True)


def keep_new(store: Store, row: Row) -> None:
    """Keep the files for a week, but not against an erasure, for the transaction may be rolled back."""
    for name in files_of(row):
        store.blobs.ledger.reserve(name, USED, pin_ms=_KEPT_MS)


def keep_unsent(store: Store, row: Row) -> None:
    for name in files_of(row):
        store.blobs.ledger.reserve(name, row.id, pin_ms=_KEPT_MS)


def let_go(store: Store, row: Row) -> None:
    """Call it once the row has been sent, and its run or event holds the files."""
    store.blobs.ledger.unpin(files_of(row), row.id)
