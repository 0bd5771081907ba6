"""Reading a run's journal for display. Each view of a run adds to this one fold what it wants to know."""

from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.inputs import Input, RunCreated
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, begin_turn
from workfile_celery.runtime.views.history import History
from workfile_celery.store.store import Store


class TurnFold:
    """A run's state, as of the turns that it has been given."""

    def __init__(self) -> None:
        self.state = State()

    def take_turn(self, turn: Turn, accepted_ms: int) -> None:
        if turn.input is not None:
            self.hear(turn.input, accepted_ms)
        begin_turn(self.state, turn.at_ms, turn.input)
        for decision in turn.decisions:
            self.take(decision, turn.at_ms)

    def hear(self, input: Input, accepted_ms: int) -> None:
        """Called with each input, before the state takes it."""

    def take(self, decision: Decision, at_ms: int) -> None:
        self.note(decision, at_ms)
        apply_decision(self.state, decision)

    def note(self, decision: Decision, at_ms: int) -> None:
        """Called with each decision, before the state takes it."""


class Fold(TurnFold):
    """The run's state, with its secrets withheld, as of the last call to `read`.

    A binding may be `Unloaded`.
    """

    def __init__(self, store: Store, run: str) -> None:
        super().__init__()
        self.run = run
        self.history = History(store, run, state=self.state)
        # A view sets this when the rest of the journal cannot change it.
        self.is_complete = False

    def read(self) -> None:
        """Take what the journal has gained."""
        for turn, accepted_ms in () if self.is_complete else self.history.read():
            self.take_turn(turn, accepted_ms)
            if self.is_complete:
                return
        if not self.history.more:
            self.state.clear_agenda()

    @property
    def waiting(self) -> list[Input]:
        """The inputs that no decider has taken."""
        return [accepted.input for accepted in self.history.waiting]

    @property
    def created(self) -> RunCreated:
        first = self.state.created or self.waiting[0]
        assert isinstance(first, RunCreated)
        return first
