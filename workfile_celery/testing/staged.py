"""One run of a test."""

from dataclasses import dataclass, field

from workfile_celery.engine.inputs import RunCreated
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State, join_path
from workfile_celery.engine.turns import Turn
from workfile_celery.plan.labels import Labels
from workfile_celery.store.gates import Gates
from workfile_celery.testing.mocks import Mocks
from workfile_celery.testing.record import Record
from workfile_celery.testing.subject import Subject


@dataclass
class Staged:
    """A child run shares its caller's subject, mocks and record. `prefix` is the path of the call."""

    subject: Subject
    mocks: Mocks
    record: Record
    created: RunCreated
    gates: Gates
    prefix: str = ""
    # The number of the last event that came before it, where events of one millisecond are told apart.
    since: int | None = None
    labels: Labels = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    run: Run = field(init=False)

    def __post_init__(self) -> None:
        self.run = Run(self.subject.program(self.created.callee), State(created=self.created))

    @property
    def id(self) -> str:
        return self.created.run

    @property
    def digest(self) -> str:
        return self.created.callee or self.subject.outline.digest

    def whole(self, path: str) -> str:
        """Return the path as the outermost run's test names it."""
        return join_path(self.prefix, path) if path else self.prefix
