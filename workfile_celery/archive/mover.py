"""The mover: it takes ended runs from Redis to the archive, and removes them there after their retention.

Every beat has one, on a thread and connections of its own, so that no timer waits for the database.
"""

import itertools
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from workfile_celery import archive
from workfile_celery.errors import WorkfileError
from workfile_celery.store import archived, labels, moving
from workfile_celery.store.blobs.ledger import Ledger
from workfile_celery.store.keys import STORE_FORMAT
from workfile_celery.store.moving import EndedRun
from workfile_celery.store.store import Store

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from workfile_celery.archive.removal import Removed

# A run stays this long after its end, which is when it is most asked for, and when a call may be sent again.
SETTLE_MS: Final = 20_000
_BATCH: Final = 500
_REST_S: Final = 2.0
_UPKEEP_S: Final = 4.0
_REFUSED_S: Final = 60.0
_LONGEST_REST_S: Final = 50.0
_log: Final = logging.getLogger("workfile.archive")


class Mover:
    """Any number may run, and any may be killed at any point."""

    def __init__(self, store: Store, *, settle_ms: int = SETTLE_MS) -> None:
        attached = archive.attach(store)
        assert attached is not None
        self._store, self._archive, self._settle_ms = store, attached, settle_ms
        self._upkeep_at = time.monotonic() + _UPKEEP_S
        self._expire_at = 0.0
        self._indexing = labels.Indexing(store)
        self._trouble: str | None = None
        # The runs that could not be written: why, and when to try again.
        self._refused: dict[str, tuple[str, float]] = {}

    def run(self, stop: threading.Event) -> None:
        # A turn comes first, since the embedded stack's beat may live for only a second.
        while not stop.is_set():
            self.turn(stop)
            stop.wait(_REST_S)

    def turn(self, stop: threading.Event | None = None) -> None:
        """Do what is due. Trouble is logged once and left in Redis for `doctor`, and is not raised."""
        try:
            for _ in self._batches():
                self._keep_up_if_due()
                if stop and stop.is_set():
                    return
            self._keep_up_if_due()
        except Exception as error:
            trouble = _describe(error)
            if trouble != self._trouble:
                is_unforeseen = not isinstance(error, WorkfileError)
                _log.warning(
                    "%s Ended runs stay in Redis until that passes.", trouble, exc_info=is_unforeseen
                )
            self._trouble = trouble
            with suppress(WorkfileError):
                moving.report(self._store, problem=trouble)

    def move_all(self) -> int:
        """Move the runs that have settled, and return how many left Redis."""
        return sum(self._batches())

    def keep_up(self) -> None:
        """Tell the archive of retries, remove runs that are past their retention, and report to Redis."""
        from workfile_celery.archive import writing

        def note_retries(connection: "Connection") -> dict[str, str]:
            retries = moving.new_retries(self._store)
            writing.note_retries(connection, self._store.namespace, retries)
            return retries

        moving.forget_retries(self._store, self._archive.write(note_retries))
        if time.monotonic() >= self._expire_at:
            self._expire()
        self._upkeep_at = time.monotonic() + _UPKEEP_S
        refusals = (f"Run {run} cannot be archived. {why}" for run, (why, _) in self._refused.items())
        moving.report(self._store, address=self._archive.database.address, problem=next(refusals, None))
        if self._trouble:
            _log.info("Ended runs go to the archive again.")
        self._trouble = None

    def _expire(self) -> None:
        from workfile_celery.archive import expiry

        ledger, began = Ledger(self._store), time.monotonic()

        def change(connection: "Connection") -> "Removed":
            removed = expiry.remove_some(connection, self._store)
            # Before the commit too, or a crash just after it would leave the blobs for ever.
            ledger.let_go(removed.blobs)
            return removed

        while (looked_at := time.monotonic()) < began + _UPKEEP_S:
            removed = self._archive.write(change)
            ledger.let_go(removed.blobs)
            if len(removed.runs) < expiry.AT_ONCE:
                # With many workflows a look is not cheap, and so is made less often.
                rest_s = 0 if removed.runs else min(50 * (time.monotonic() - looked_at), _LONGEST_REST_S)
                self._expire_at = time.monotonic() + rest_s
                return

    def _keep_up_if_due(self) -> None:
        if time.monotonic() >= self._upkeep_at:
            self.keep_up()

    def _batches(self) -> Iterator[int]:
        """Move a batch at a time, taking the statuses in turn, and yield how many runs left Redis."""
        self._refused = {run: entry for run, entry in self._refused.items() if entry[1] > time.monotonic()}
        # The runs of an earlier release get their labels in Redis, while their parents are there too.
        while self._indexing.step():
            yield 0
        lines = [moving.movable(self._store, status, self._settle_ms) for status in archived.STATUSES]
        runs = (
            run for some in itertools.zip_longest(*lines) for run in some if run and run not in self._refused
        )
        while batch := list(itertools.islice(runs, _BATCH)):
            yield from self._move(batch)

    def _move(self, runs: Sequence[str]) -> Iterator[int]:
        from workfile_celery.archive import writing
        from workfile_celery.archive.database import Refused

        def change(connection: "Connection") -> tuple[int, list[EndedRun]]:
            done, ended = moving.read(self._store, runs)
            if earlier := [run.id for run in ended if int(run.fields["format"]) < STORE_FORMAT]:
                labels.label_earlier(self._store, earlier, when_full=True)
                done, ended = moving.read(self._store, runs[:done])
            writing.copy_runs(connection, self._store, ended)
            return done, ended

        while runs:
            try:
                done, ended = self._archive.write(change)
            except Exception as error:
                is_general = isinstance(error, WorkfileError) and error.code != "run.not_found"
                if is_general and not isinstance(error, Refused):
                    raise
                # One run that is damaged, or that the database will not take, must not keep others in Redis.
                if len(runs) == 1:
                    _log.warning("Run %s stays in Redis. %s", runs[0], _describe(error))
                    self._refused[runs[0]] = _describe(error), time.monotonic() + _REFUSED_S
                else:
                    yield from self._move(runs[: len(runs) // 2])
                    yield from self._move(runs[len(runs) // 2 :])
                return
            yield moving.drop(self._store, ended)
            runs = runs[done:]


def _describe(error: Exception) -> str:
    """Of an unforeseen error, give only the kind: its text may quote a run's data."""
    return (
        str(error) if isinstance(error, WorkfileError) else f"The mover failed with {type(error).__name__}."
    )
