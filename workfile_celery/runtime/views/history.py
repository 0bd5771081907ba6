"""A run's journal in the order that the engine saw it, and as JSON lines. Secrets are always withheld."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import get_args

import msgspec

from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Input, JournalEntry, RunCreated
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.plan.type_notes import apply_type_notes, with_type_notes
from workfile_celery.plan.values import WITHHELD, Value
from workfile_celery.runtime.shedding import Shedder
from workfile_celery.store import journal, records
from workfile_celery.store.carried import Carried
from workfile_celery.store.rereading import Rereader
from workfile_celery.store.store import Store


class History:
    """Each call to `read` gives the turns that have been committed since the last.

    If the caller applies each to a `state`, that state's large bindings are left in the journal.
    """

    def __init__(self, store: Store, run: str, *, after: int = 0, state: State | None = None) -> None:
        self._store = store
        self._run = run
        self._head = after
        self._state = state
        reread = Rereader(store, run, with_secrets=False).read
        self._shedder = None if state is None else Shedder(reread)
        self._carried = self._shedder.carried if self._shedder else Carried(reread)
        # An `after` from which another reader would come to the turn that was last given.
        self.resumable = after
        # Inputs that no commit has taken: new ones, or those that came after the run's end.
        self.waiting: deque[records.Accepted] = deque()
        self.more = False

    def first_input(self) -> RunCreated | None:
        """Return what the run was created with, reading no further than its first commit."""
        turn, _ = next(self.read(), (None, 0))
        first = turn.input if turn else self.waiting[0].input if self.waiting else None
        return first if isinstance(first, RunCreated) else None

    def read(self) -> Iterator[tuple[Turn, int]]:
        """Each turn, with the time at which its input was accepted."""
        for raw in journal.read_records(self._store, self._run, self._head):
            if not self.waiting:
                self.resumable = self._head
            # The position moves only after this, so that a reader can go on after an outage.
            record = self._carried.restore(raw.number, records.decode(raw, self._store.codec, {}))
            self._head = raw.number
            if isinstance(record, records.Accepted):
                self.waiting.append(record)
                continue
            self.more = record.more
            for turn in record.turns:
                taken = self.waiting.popleft() if turn.takes_input else None
                yield Turn(turn.at_ms, taken.input if taken else None, turn.decisions), (taken or turn).at_ms
            if self._shedder and self._state:
                self._shedder.sweep(self._state, (accepted.input for accepted in self.waiting))


def lines_of(turn: Turn, accepted_ms: int) -> Iterator[dict[str, Value]]:
    at = times.timestamp_at(turn.at_ms)
    if turn.input is not None:
        yield {"at": at, **entry_fields(turn.input), "accepted_at": times.timestamp_at(accepted_ms)}
    for decision in turn.decisions:
        yield {"at": at, **entry_fields(decision)}


def waiting_line(accepted: records.Accepted) -> dict[str, Value]:
    at = times.timestamp_at(accepted.at_ms)
    return {"at": at, **entry_fields(accepted.input), "accepted_at": at, "pending": True}


def entry_fields(entry: JournalEntry) -> dict[str, Value]:
    fields = with_type_notes(entry)
    # Storage leaves defaults out, but a reader should not have to know them.
    spelt_out = {name: getattr(entry, name) for name in ("outcome", "status") if hasattr(entry, name)}
    return fields | spelt_out


def turns_from_lines(lines: Iterable[Value], origin: str) -> list[Turn]:
    return list(read_turns(lines, origin))


def read_turns(lines: Iterable[Value], origin: str) -> Iterator[Turn]:
    """The reverse of `lines_of`. Each item is a line's number and its data."""
    begun: Turn | None = None
    made: list[Decision] = []
    for number, line in lines:
        try:
            fields = _with_withheld(dict(line))
            if fields.pop("pending", False):
                continue
            at_ms = times.epoch_ms(times.parse_timestamp(fields.pop("at")))
            fields.pop("accepted_at", None)
            apply_type_notes(fields)
            entry = msgspec.convert(fields, Input | Decision)
        except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            raise WorkfileError(
                "history.invalid", f"{origin}:{number}: This is not a journal entry: {error}"
            ) from None
        is_input = isinstance(entry, get_args(Input))
        if is_input or begun is None or begun.at_ms != at_ms:
            if begun:
                yield Turn(begun.at_ms, begun.input, tuple(made))
            begun, made = Turn(at_ms, entry if is_input else None, ()), []
        made += [] if is_input else [entry]
    if begun:
        yield Turn(begun.at_ms, begun.input, tuple(made))


def _with_withheld(value: Value) -> Value:
    if type(value) is list:
        return [_with_withheld(item) for item in value]
    if type(value) is not dict:
        return value
    return WITHHELD if value == {"$withheld": True} else {k: _with_withheld(v) for k, v in value.items()}
