"""What the journals of the runs to be erased lead to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from workfile_celery.client.erasing.damage import LOST, remains_of
from workfile_celery.client.erasing.reports import Why
from workfile_celery.engine.decisions import ChildStarted, StepEnded, StepStarted
from workfile_celery.engine.inputs import EventReceived, Input
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.plan.values import Value, conceal
from workfile_celery.runtime import views
from workfile_celery.runtime.views import RunSummary
from workfile_celery.runtime.views.history import History
from workfile_celery.store import journal
from workfile_celery.store.abbreviations import expand
from workfile_celery.store.digests import plain_digest
from workfile_celery.store.finding import Lookup
from workfile_celery.store.records import SharedInput, StoredCommit
from workfile_celery.store.store import Store

# The member of `workflow.changed` that names the run, and so a label of the run that it starts.
_RUN_LABEL: Final = "run"


class Journals:
    """It gathers the numbers of the events that the runs took, and knows those that they published."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.taken: set[str] = set()
        # By a digest of an event's name and payload, when the runs that published such a one lived.
        self._published: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def offspring(self, run: RunSummary) -> dict[str, Why]:
        """Read the run's journal, and return its children and the alerts about it."""
        alerts = views.list_runs(self._store, None, None, lookup=Lookup(((_RUN_LABEL, run.id),)))
        found: dict[str, Why] = {alert.id: "alert" for alert in alerts}
        try:
            found |= dict.fromkeys(self._read(run), "child")
        except WorkfileError as refusal:
            # Its retention, or another erasure, has just removed it.
            if refusal.code != "run.not_found":
                raise
        return found

    def have_published(self, number: str, name: str, payload: Value) -> bool:
        lives = self._published.get(_digest(name, payload), ()) if self._published else ()
        return any(first_ms <= int(number) // 1000 <= last_ms for first_ms, last_ms in lives)

    def _read(self, run: RunSummary) -> list[str]:
        try:
            return self._note(run, self._entries(run.id))
        except WorkfileError as refusal:
            if refusal.code not in LOST:
                raise
            return self._note(run, self._remains(run.id))

    def _entries(self, run: str) -> Iterator[object]:
        history = History(self._store, run)
        for turn, _ in history.read():
            yield from (turn.input, *turn.decisions)
        yield from (accepted.input for accepted in history.waiting)

    def _remains(self, run: str) -> Iterator[object]:
        """Yield the entries, reading each record by itself, with the blobs that are left."""
        codec = self._store.codec
        for raw in journal.read_records(self._store, run):
            if not raw.is_commit:
                yield codec.unpack(expand(raw.data), Input | SharedInput, lazy=True)
                continue
            for turn in codec.unpack(expand(raw.data), StoredCommit, lazy=True).turns:
                for decision in turn.decisions:
                    match decision:
                        case StepStarted(action="event.emit"):
                            yield replace(decision, input=remains_of(decision.input))
                        case StepEnded():
                            yield replace(decision, value=remains_of(decision.value))
                        case _:
                            yield decision

    def _note(self, run: RunSummary, entries: Iterable[object]) -> list[str]:
        """Return the run's children."""
        children, publishing = list[str](), set[str]()
        life = _ms(run.created_at), _ms(run.ended_at or run.created_at)
        for entry in entries:
            match entry:
                case EventReceived():
                    self.taken.add(str(entry.number))
                case ChildStarted():
                    children.append(entry.run)
                case StepStarted(action="event.emit", input={"name": name} as given):
                    self._published[_digest(name, given.get("payload"))].append(life)
                case StepStarted(action="event.publish"):
                    publishing.add(entry.path)
                case StepEnded(value={"type": name}) if entry.path in publishing:
                    self._published[_digest(name, entry.value)].append(life)
        return children


def _digest(name: Value, payload: Value) -> str:
    """An ended run has lost its sensitive values, so those do not count."""
    return plain_digest(conceal([name, payload]))


def _ms(timestamp: str) -> int:
    return times.epoch_ms(times.parse_timestamp(timestamp))
