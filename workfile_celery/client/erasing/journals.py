"""What the journals of the runs to be erased lead to."""

from collections import defaultdict
from typing import Final

from workfile_celery.client.erasing.reports import Why
from workfile_celery.engine.decisions import ChildStarted, StepEnded, StepStarted
from workfile_celery.engine.inputs import EventReceived, Input
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.plan.values import Value, conceal
from workfile_celery.runtime import views
from workfile_celery.runtime.views import RunSummary
from workfile_celery.runtime.views.history import History
from workfile_celery.store.digests import plain_digest
from workfile_celery.store.finding import Lookup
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
        history, children, publishing = History(self._store, run.id), list[str](), set[str]()
        life = _ms(run.created_at), _ms(run.ended_at or run.created_at)
        for turn, _ in history.read():
            self._note(turn.input)
            for decision in turn.decisions:
                match decision:
                    case ChildStarted():
                        children.append(decision.run)
                    case StepStarted(action="event.emit", input={"name": name} as given):
                        self._published[_digest(name, given.get("payload"))].append(life)
                    case StepStarted(action="event.publish"):
                        publishing.add(decision.path)
                    case StepEnded(value={"type": name}) if decision.path in publishing:
                        self._published[_digest(name, decision.value)].append(life)
        for accepted in history.waiting:
            self._note(accepted.input)
        return children

    def _note(self, input: Input | None) -> None:
        if isinstance(input, EventReceived):
            self.taken.add(str(input.number))


def _digest(name: Value, payload: Value) -> str:
    """An ended run has lost its sensitive values, so those do not count."""
    return plain_digest(conceal([name, payload]))


def _ms(timestamp: str) -> int:
    return times.epoch_ms(times.parse_timestamp(timestamp))
