"""What a move to another plan changes in a run's state. Each is a part of the input `Moved`."""

from typing import Literal

from workfile_celery.plan.record import Record
from workfile_celery.plan.values import Value


class Revival(Record, frozen=True):
    """What brings back a scope that has ended, so that a new undo can read its bindings."""

    serial: int
    owner: str
    parent: str | None
    role: Literal["body", "catch", "on_fail"]


class MovedScope(Record, frozen=True):
    """A scope's step list and position in the new plan, and the bindings that it gains and loses."""

    path: str
    address: str
    label: str = ""
    cursor: int = 0
    # The ids of renamed steps, by the last segment of their paths.
    names: dict[str, str] = {}
    values: dict[str, Value] = {}
    dropped: tuple[str, ...] = ()
    revival: Revival | None = None


class MovedStep(Record, frozen=True):
    """A step's place in the new plan, and what it remembers of its scopes in the new plan's words."""

    path: str
    index: int = 0
    entered: dict[str, int] = {}
    labels: dict[str, str] = {}
    # The members of ended scopes, by serial.
    members: tuple[tuple[int, dict[str, Value]], ...] = ()
    # What the next state accepts, for a machine that is between two.
    handed: dict[str, Value] | None = None


class Computed(Record, frozen=True):
    """The new value of a step that a front end has generated to prepare the step under way."""

    path: str
    position: int
    value: Value = None


class MovedTimer(Record, frozen=True):
    path: str
    timer: Literal["pause", "deadline"]
    due_ms: int | None = None


class NextInput(Record, frozen=True):
    """The input of a step's next attempt. A write that is in doubt is repeated with its old one."""

    path: str
    input: Value = None
    timeout_ms: int | None = None
    writes: bool = False


class MovedWait(Record, frozen=True):
    """`filters` and `links` hold the fields of each `Filter` and `Link`. Without filters, the wait goes."""

    path: str
    filters: dict[str, dict[str, Value]] = {}
    links: dict[str, dict[str, Value]] = {}
    listens: bool = False
    until_ms: int | None = None


class NewUndo(Record, frozen=True):
    """An undo that a finished step has gained. It is kept by the scope `holder`, or by the step."""

    order: int
    path: str
    holder: str
    is_in_scope: bool = False
