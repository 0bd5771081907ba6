"""What an erasure tells its caller, and what is kept of it."""

import uuid
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workfile_celery.client.selection import Selector
from workfile_celery.plan import times

Why: TypeAlias = Literal["selected", "child", "retry", "alert"]


@dataclass(frozen=True)
class ErasedRun:
    """`why` says how it was found: an `alert` is a run whose label `run` names another that is erased."""

    id: str
    workflow: str
    status: str
    why: Why


@dataclass(frozen=True)
class LeftRun:
    """A run that belongs to the erasure and stays, for this `reason`."""

    id: str
    workflow: str
    status: str
    reason: str


@dataclass
class Erasure:
    """What was erased, or would be if it is not `applied`, and what stays.

    `events_left` are needed by unfinished runs, or wait to be admitted. `blobs_left` are shared with what
    stays, or could not be deleted yet. `origins` were not selected, and called or were retried as a run
    that is erased, so they hold some of the same data.
    """

    applied: bool
    runs: list[ErasedRun] = field(default_factory=list)
    events: int = 0
    dead_letters: int = 0
    notifications: int = 0
    receipts: int = 0
    blobs: int = 0
    left: list[LeftRun] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    events_left: int = 0
    blobs_left: int = 0


@dataclass(frozen=True)
class ErasureRecord:
    """Who erased how much. `selectors` has the names of those that were given, and none of their values.

    One that is not `finished` was cut short, and its counts are what it set out to erase.
    """

    id: str
    at: str
    by: str | None
    selectors: list[str]
    runs: int
    events: int
    dead_letters: int
    notifications: int
    blobs: int
    runs_left: int
    finished: bool

    @classmethod
    def of(cls, erasure: Erasure, selector: Selector, at_ms: int, by: str | None) -> "ErasureRecord":
        """An empty selector stands for one run that was named."""
        names = [f"label {label.partition('=')[0].strip()}" for label in selector.labels]
        names += [name for name, given in vars(selector).items() if given and name != "labels"]
        return cls(
            str(uuid.uuid4()),
            times.timestamp_at(at_ms),
            by,
            names or ["run"],
            len(erasure.runs),
            erasure.events,
            erasure.dead_letters,
            erasure.notifications,
            erasure.blobs,
            len(erasure.left),
            finished=erasure.applied,
        )
