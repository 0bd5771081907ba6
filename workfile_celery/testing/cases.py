"""One test of a workflow. Its parts keep the nodes that they were written at, for messages to point to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias, get_args

from msgspec import UNSET

from workfile_celery.engine.decisions import Outcome
from workfile_celery.engine.inputs import Event
from workfile_celery.engine.state import Status
from workfile_celery.formats.tree import Node
from workfile_celery.plan.values import Value
from workfile_celery.testing.outline import Selector

EXPECTATION: Final = "test.expectation"
MOCK: Final = "test.mock"
TIMELINE: Final = "test.timeline"

DEFAULT_START: Final = "2026-01-01T00:00:00Z"
DEFAULT_RUN_ID: Final = "00000000-0000-4000-8000-000000000000"
# The last two are what becomes of a request that starts no run.
STATUSES: Final[tuple[str, ...]] = (*get_args(Status), "suppressed", "rejected")
STEP_OUTCOMES: Final[tuple[str, ...]] = (*get_args(Outcome), "held", "unfinished", "not_reached")

Resolution: TypeAlias = Literal["value", "retry", "fail"]
Doubt: TypeAlias = Literal["lost", "timeout", "reported", "error", "restored", "abandoned"]


class Stuck(Exception):
    """The test cannot go on."""

    def __init__(self, code: str, node: Node | None, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.code, self.node, self.message, self.help = code, node, message, help


@dataclass(frozen=True)
class Returns:
    value: Value


@dataclass(frozen=True)
class Fails:
    code: str
    message: str
    details: Value = None
    retryable: bool = False
    retry_after_ms: int | None = None


@dataclass(frozen=True)
class Unknown:
    cause: Doubt


@dataclass(frozen=True)
class Hangs:
    """If it is still `queued`, no worker has begun it."""

    queued: bool = False


@dataclass(frozen=True)
class Calls:
    function: Callable[..., object]


@dataclass(frozen=True)
class Real:
    """The action itself is called."""


@dataclass(frozen=True)
class Answer:
    what: Returns | Fails | Unknown | Hangs | Calls | Real
    takes_ms: int = 0
    node: Node | None = None


@dataclass(frozen=True)
class Mock:
    """Each call takes the next answer, and the last one repeats. A fallback yields to any other mock."""

    key: str
    selector: Selector
    answers: tuple[Answer, ...]
    is_fallback: bool = False

    @property
    def is_real(self) -> bool:
        return any(isinstance(answer.what, Real) for answer in self.answers)


@dataclass(frozen=True)
class Expectation:
    node: Node
    members: Mapping[str, Node] = field(default_factory=dict)
    steps: tuple[tuple[Selector, Node], ...] = ()
    calls: tuple[tuple[Selector, Node], ...] = ()
    elapsed_ms: int | None = None


@dataclass(frozen=True)
class Cancel:
    pass


@dataclass(frozen=True)
class Resolve:
    """Without a selector it is the run itself that is held."""

    selector: Selector | None
    how: Resolution
    value: Value = None


@dataclass(frozen=True)
class Follow:
    """Someone confirms the `link` of a wait."""

    selector: Selector
    link: str


@dataclass(frozen=True)
class Moment:
    """`at_ms` counts from the start of the run."""

    at_ms: int
    what: Event | Follow | Cancel | Resolve | Expectation
    node: Node


@dataclass(frozen=True)
class Case:
    name: str
    node: Node
    start_ms: int
    run_id: str = DEFAULT_RUN_ID
    inputs: Value = UNSET
    entry: str | None = None
    payload: Value = UNSET
    dry_run: bool = False
    # The test's own come before its file's.
    mocks: tuple[Mock, ...] = ()
    timeline: tuple[Moment, ...] = ()
    until_ms: int | None = None
    expect: Expectation | None = None
