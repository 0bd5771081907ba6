"""Deleting the blobs that nothing needs any more."""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple, TypeAlias

from workfile_celery.errors import WorkfileError
from workfile_celery.store import archived
from workfile_celery.store.blobs.ledger import Unheld, pieces
from workfile_celery.store.store import Store

# Returns those of the blobs that an archived run refers to. It raises while the archive is away.
InArchive: TypeAlias = Callable[[Sequence[str]], set[str]]

# After an outage, writers get this long to store the records for which they pinned blobs.
_CONTACT_S: Final = 30.0
_log: Final = logging.getLogger("workfile.store")


class Removal(NamedTuple):
    """What is `kept` has another holder, or a writer is reusing it, and goes when that ends."""

    removed: int
    kept: int


class Sweeper:
    """Any number may run. `in_archive` is None in a process that has no archive."""

    def __init__(
        self, store: Store, in_archive: InArchive | None, clock: Callable[[], float] = time.time
    ) -> None:
        self._store, self._in_archive, self._clock = store, in_archive, clock
        self._contact_since = self._last_contact = -_CONTACT_S
        self._problem: str | None = None

    def sweep(self) -> bool:
        """Do a bounded amount of work, and return whether there is more. What fails is left for later."""
        blobs = self._store.blobs
        if not blobs.is_configured:
            return False
        try:
            has_more = blobs.ledger.take_released()
            unheld, more_are_due = blobs.ledger.look(reaps=self._note_contact())
            self._delete(unheld)
        except WorkfileError as refusal:
            if refusal.code != self._problem:
                _log.warning("Blobs that nothing needs are left for later. %s", refusal.message)
            self._problem = refusal.code
            return False
        self._problem = None if unheld else self._problem
        return has_more or more_are_due

    def remove_now(self, names: Iterable[str]) -> Removal:
        """Delete those of the blobs that nothing holds any more. If this raises, the beat deletes them."""
        ledger, sought, removed = self._store.blobs.ledger, sorted(set(names)), 0
        ledger.let_go(sought)
        for some in pieces(sought):
            while some:
                unheld, some = ledger.look_at(some)
                removed += self._delete(unheld)
        return Removal(removed, len(sought) - removed)

    def _note_contact(self) -> bool:
        """Return whether Redis has been in reach for a while. The wall clock shows a machine's sleep too."""
        now = self._clock()
        if abs(now - self._last_contact) >= _CONTACT_S / 2:
            self._contact_since = now
        self._last_contact = now
        return now - self._contact_since >= _CONTACT_S

    def _delete(self, unheld: Sequence[Unheld]) -> int:
        """The archive is asked after Redis, since a run that moves between them is in the archive first."""
        if not unheld:
            return 0
        blobs, token = self._store.blobs, uuid.uuid4().hex
        if self._in_archive is None:
            archived.check_none(self._store)
        needed = self._in_archive([blob.name for blob in unheld]) if self._in_archive else set()
        blobs.ledger.leave_to_archive([blob for blob in unheld if blob.name in needed])
        if not (unneeded := [blob for blob in unheld if blob.name not in needed]):
            return 0
        blobs.check()
        deleted = []
        try:
            for name in blobs.ledger.doom(unneeded, token):
                blobs.delete(name)
                deleted.append(name)
        finally:
            blobs.ledger.note_deleted(deleted, token)
        return len(deleted)
