"""What a client asks of a fleet, and how a test puts something else in the fleet's place."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Final, Literal, NamedTuple, Protocol, TypeAlias

from workfile_celery.client.erasing.reports import Erasure, ErasureRecord
from workfile_celery.client.migrating import MigrationRequest, Move
from workfile_celery.client.paging import Page
from workfile_celery.client.retries import Retried
from workfile_celery.client.selection import Selector
from workfile_celery.client.standing import StandingWrite
from workfile_celery.plan.values import Value
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.runtime.starting import Request
from workfile_celery.runtime.views import RunSummary, RunView
from workfile_celery.store.deployments import State
from workfile_triggers.admission import Incoming

How: TypeAlias = Literal["value", "retry", "fail"]
DJANGO_RUNNER: Final = "django.test.runner"


class Admitted(NamedTuple):
    disposition: str
    run: str | None
    reason: str | None


class Operations(Protocol):
    """Each takes values that are already plain, and raises a `WorkfileError` if it refuses."""

    def start(self, workflow: str | Path, request: Request) -> str:
        """Start a deployed workflow or a file, and return the run's id."""

    def trigger(self, workflow: str, entry: str | None, event: Incoming) -> Admitted:
        """Admit the event. Raises if it is rejected."""

    def emit(self, event: str, payload: Value, id: str | None, run: str | None) -> None: ...

    def deploy(self, paths: Sequence[Path]) -> dict[str, int]:
        """Return each workflow's active version."""

    def complete(self, workflow: str) -> State:
        """Return the state that it leaves the workflow in."""

    def runs(self, selector: Selector, cursor: str | None, limit: int) -> Page[RunSummary]:
        """Return a page, newest first. It may be short before the last."""

    def select(self, selector: Selector, statuses: Sequence[str]) -> Iterable[RunSummary]:
        """Return them all, newest first within each status. `statuses` count if the selector names none."""

    def erase(self, selector: Selector, run: str | None, apply: bool) -> Erasure: ...

    def erasures(self) -> list[ErasureRecord]: ...

    def summary(self, run: str) -> RunSummary: ...

    def view(self, run: str) -> RunView: ...

    def wait(self, run: str, timeout_s: float | None) -> RunSummary:
        """Return the run once it has ended, or as it stands when the time is up."""

    def cancel(self, run: str, undo: bool) -> None: ...

    def standing_writes(self, run: str) -> list[StandingWrite]: ...

    def set_suspended(self, run: str, suspended: bool) -> bool:
        """Return False if the run has ended."""

    def migrate(self, runs: Sequence[RunSummary], request: MigrationRequest, apply: bool) -> Iterable[Move]:
        """Give the verdict on each run, and with `apply` move those that can move."""

    def abandon(self, run: str, path: str, attempt: int | None) -> None: ...

    def resolve(self, run: str, path: str, how: How, value: Value, hold: int | None) -> None: ...

    def retry(
        self, run: str, request: RetryRequest, against: Path | None, force: bool, accept: Sequence[str] | None
    ) -> Retried: ...


# Not a context variable: a live server's threads, and the tasks of any event loop, must see it too.
_substitutes: Final[list[Operations]] = []


@contextmanager
def substituted(operations: Operations) -> Iterator[None]:
    """Send the calls of every client in this process to `operations`, whenever the client was made."""
    _substitutes.append(operations)
    try:
        yield
    finally:
        _substitutes.remove(operations)


def is_substituted() -> bool:
    return bool(_substitutes)


def notice_django_tests() -> None:
    """Under `manage.py test`, put a fleet in memory in place for the test that is running."""
    if DJANGO_RUNNER in sys.modules:
        # By name, as a test runner loads a plugin: nothing else of the client depends on `testing`.
        import_module("workfile_celery.testing.django_runner").intercept()


def substitute() -> Operations | None:
    notice_django_tests()
    return _substitutes[-1] if _substitutes else None
