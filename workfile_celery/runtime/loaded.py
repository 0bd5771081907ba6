"""A run in memory, kept up to date by reading only the tail of its journal."""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from workfile_celery.engine.inputs import Input
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import apply_turn
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.record import Record
from workfile_celery.store import journal, records
from workfile_celery.store.codec import Packed, seal_of
from workfile_celery.store.compression import compress, decompress
from workfile_celery.store.journal import Position, Tail
from workfile_celery.store.store import Store

_SMALLEST_TAIL_TO_SNAPSHOT: Final = 64 * 1024
_RUNS_KEPT: Final = 2_000
_BYTES_KEPT: Final = 32 * 1024 * 1024
_REREADS: Final = 3


class Snapshot(Record, frozen=True):
    """The run as of record `head`, and of the first commit after it, which stored this."""

    head: int
    state: State
    waiting: list[Input]
    more: bool


class _SecretsGone(Exception):
    pass


class LoadedRun:
    """A run's state, and how far into its journal that goes. Only this class moves that position.

    With `with_secrets` false, as for showing a run, sensitive values are withheld.
    """

    def __init__(self, id: str, *, with_secrets: bool = True) -> None:
        self.id = id
        self._with_secrets = with_secrets
        self.forget()

    def forget(self) -> None:
        self.state = State()
        # Inputs that are stored, and that no commit has taken yet.
        self.waiting: deque[Input] = deque()
        self.position = Position()
        self.last_commit = 0
        self.more = False
        # The state already holds the next commit in the journal, having been decided here.
        self._ahead = False
        self.tail_bytes = 0
        self.snapshot_bytes = 0
        self.run: Run | None = None

    @property
    def head(self) -> int:
        return self.position.after

    def expect(self, input: Input, size: int = 0) -> None:
        """Take an input that is not stored yet, so as to decide on it in the call that stores it."""
        self.waiting.append(input)
        self.position = Position(self.head + 1, self.position.seen)
        self.tail_bytes += size

    def note_decided(self, record: Packed) -> None:
        """Note that the state holds a commit that is not stored yet."""
        self._ahead = True
        self.tail_bytes += len(record.data)

    def note_committed(self, number: int, at_ms: int) -> None:
        """Note that this commit is stored, and is the journal's last record."""
        self.position, self.last_commit, self._ahead = Position(number, (number, at_ms)), number, False

    def note_claimed(self, claim: Input, size: int) -> None:
        """Note that the claim was stored just behind the last commit, by the same script."""
        assert self.position.seen
        self.waiting.append(claim)
        self.position = Position(self.head + 1, (self.head + 1, self.position.seen[1]))
        self.tail_bytes += size

    def catch_up(self, store: Store, tail: Tail) -> None:
        """Apply the tail, reading on until its head is reached."""
        journal.check_format(tail.format)
        if tail.head == tail.after == self.head and not (tail.snapshot or tail.records):
            return
        head, rereads = tail.head, 0
        while True:
            try:
                self._apply(store, tail)
            except _SecretsGone:
                # A newer snapshot has replaced the one just read, or the run has just ended.
                if (rereads := rereads + 1) > _REREADS:
                    message = f"The sensitive values of run {self.id} have been discarded."
                    raise WorkfileError("run.withheld", message) from None
            if self.head >= head:
                return
            tail = journal.read_tail(store, self.id, self.position, use_snapshot=True)
            head = min(head, tail.head)

    def _apply(self, store: Store, tail: Tail) -> None:
        seals = records.seals_in(tail.records) if self._with_secrets else []
        snapshot_seal = seal_of(tail.snapshot) if tail.snapshot and self._with_secrets else None
        seals += [snapshot_seal] if snapshot_seal else []
        sealed = journal.read_sealed(store, self.id, seals)
        if len(sealed) < len(set(seals)):
            raise _SecretsGone
        if tail.after < self.head:
            self.forget()
        if tail.snapshot:
            data = decompress(tail.snapshot)
            snapshot = store.codec.unpack(data, Snapshot, sealed.get(snapshot_seal or ""))
            self.forget()
            self.state, self.waiting = snapshot.state, deque(snapshot.waiting)
            self.position = Position(snapshot.head)
            self.more, self._ahead, self.snapshot_bytes = snapshot.more, True, len(data)
        for raw in tail.records:
            self.position = Position(raw.number, (raw.number, raw.at_ms))
            if raw.is_commit:
                self.last_commit = raw.number
                if self._ahead:
                    self._ahead = False
                    continue
            self.tail_bytes += len(raw.data)
            self._take(records.decode(raw, store.codec, sealed))

    def _take(self, record: records.Accepted | records.StoredCommit) -> None:
        if isinstance(record, records.Accepted):
            self.waiting.append(record.input)
            return
        for turn in records.turns_of(record, self.waiting):
            apply_turn(self.state, turn)
        self.more = record.more
        if not record.more:
            self.state.clear_agenda()

    def snapshot_if_due(self, store: Store) -> Packed | None:
        """Return a snapshot if the records since the last outweigh it, so each step bears an equal share."""
        if self.state.ended or self.tail_bytes < max(_SMALLEST_TAIL_TO_SNAPSHOT, self.snapshot_bytes):
            return None
        packed = store.codec.pack(Snapshot(self.head, self.state, list(self.waiting), self.more))
        self.tail_bytes, self.snapshot_bytes = 0, len(packed.data)
        return Packed(compress(packed.data), packed.sealed)


class RunCache:
    """The runs that this process has worked on lately. One thread at a time has each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: OrderedDict[str, tuple[LoadedRun, threading.RLock]] = OrderedDict()
        self._weights: dict[str, int] = {}
        self._total_weight = 0

    @contextmanager
    def checkout(self, run: str) -> Iterator[LoadedRun]:
        with self._lock:
            if run not in self._runs:
                self._runs[run] = LoadedRun(run), threading.RLock()
            self._runs.move_to_end(run)
            loaded, own_lock = self._runs[run]
        with own_lock:
            try:
                yield loaded
            except BaseException:
                # It may hold decisions that were never stored.
                loaded.forget()
                raise
            finally:
                self._check_in(loaded)

    def _check_in(self, loaded: LoadedRun) -> None:
        with self._lock:
            if loaded.state.ended or not loaded.head:
                self._drop(loaded.id)
            elif loaded.id in self._runs:
                weight = loaded.tail_bytes + loaded.snapshot_bytes
                self._total_weight += weight - self._weights.get(loaded.id, 0)
                self._weights[loaded.id] = weight
            while len(self._runs) > _RUNS_KEPT or (self._total_weight > _BYTES_KEPT and len(self._runs) > 1):
                self._drop(next(iter(self._runs)))

    def _drop(self, run: str) -> None:
        self._runs.pop(run, None)
        self._total_weight -= self._weights.pop(run, 0)


class NoRunCache(RunCache):
    """Gives each caller a run of its own, for tasks that share a thread, and so would share its locks."""

    @contextmanager
    def checkout(self, run: str) -> Iterator[LoadedRun]:
        yield LoadedRun(run)
