"""Reading earlier records of a journal again, by their numbers."""

from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.store import journal, records
from workfile_celery.store.journal import Position
from workfile_celery.store.records import Accepted, RawRecord, StoredCommit
from workfile_celery.store.store import Store

# References lead backwards, so a reader that is going that way takes this many records before its own.
_BEHIND: Final = 150


def secrets_gone(run: str) -> WorkfileError:
    return WorkfileError("run.withheld", f"The sensitive values of run {run} have been discarded.")


class Rereader:
    """Keeps the last piece that it read, since the next record wanted is usually near.

    A run that has only just been created has no journal, and needs no `store` yet.
    """

    def __init__(self, store: Store | None, run: str, *, with_secrets: bool) -> None:
        self.store, self._run, self._with_secrets = store, run, with_secrets
        self._piece: dict[int, RawRecord] = {}

    def release(self) -> None:
        self._piece = {}

    def read(self, number: int) -> Accepted | StoredCommit:
        """Return the record as it is stored, with recipes in the place of some values."""
        assert self.store is not None
        if self._piece and 0 < next(iter(self._piece)) - number <= _BEHIND:
            self._read_after(self.store, max(0, number - _BEHIND))
        if number not in self._piece:
            self._read_after(self.store, number - 1)
        if (raw := self._piece.get(number)) is None:
            # A failover has lost the end of the journal, and the caller must load the run again.
            raise WorkfileError("run.not_found", f"The journal of run {self._run} has no record {number}.")
        seals = records.seals_in([raw]) if self._with_secrets else []
        sealed = journal.read_sealed(self.store, self._run, seals)
        if len(sealed) < len(seals):
            raise secrets_gone(self._run)
        return records.decode(raw, self.store.codec, sealed, lazily=True)

    def _read_after(self, store: Store, after: int) -> None:
        tail = journal.read_tail(store, self._run, Position(after), use_snapshot=False)
        self._piece = {raw.number: raw for raw in tail.records}
