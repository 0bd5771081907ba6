"""A client's operations, carried out on a real fleet."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from workfile_celery.client import (
    deployments,
    erasing,
    events,
    migrating,
    paging,
    retries,
    runs,
    triggers,
    waiting,
)
from workfile_celery.client.erasing.reports import Erasure, ErasureRecord
from workfile_celery.client.migrating import MigrationRequest, Move
from workfile_celery.client.naming import listed_name
from workfile_celery.client.operations import Admitted, How
from workfile_celery.client.paging import Page
from workfile_celery.client.retries import Retried
from workfile_celery.client.selection import Selector, select
from workfile_celery.client.session import Session
from workfile_celery.client.standing import StandingWrite
from workfile_celery.plan.values import Value
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime import views
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.runtime.starting import Request
from workfile_celery.runtime.views import RunSummary, RunView
from workfile_celery.runtime.views.progress import Progress
from workfile_celery.store.deployments import State
from workfile_triggers import lifecycle
from workfile_triggers.admission import Incoming


class FleetOperations:
    """Each one that leaves work to do also has the embedded stack start its worker and beat.

    The command line and the server see to that themselves, and name who suspends or moves a run `by`.
    """

    def __init__(self, session: Session, *, starts_fleet: bool = True, by: str | None = None) -> None:
        self._session, self._starts_fleet, self._by = session, starts_fleet, by

    def _need_fleet(self) -> None:
        if self._starts_fleet:
            self._session.need_fleet()

    def start(self, workflow: str | Path, request: Request) -> str:
        session = self._session
        if isinstance(workflow, str):
            run = runs.start_deployed(session, listed_name(session, workflow), request)
        else:
            run = runs.start_file(session, workflow, request)
        self._need_fleet()
        return run

    def trigger(self, workflow: str, entry: str | None, event: Incoming) -> Admitted:
        receipt = triggers.deliver_one(self._session, listed_name(self._session, workflow), entry, event)
        self._need_fleet()
        return Admitted(receipt.disposition, receipt.run, receipt.reason)

    def emit(self, event: str, payload: Value, id: str | None, run: str | None) -> None:
        events.emit(self._session, event, payload, id=id, run=run)
        self._need_fleet()

    def deploy(self, paths: Sequence[Path]) -> dict[str, int]:
        outcomes = deployments.deploy(self._session, deployments.plans_to_deploy(self._session, list(paths)))
        self._need_fleet()
        return {outcome.workflow: outcome.version for outcome in outcomes if outcome.version}

    def complete(self, workflow: str) -> State:
        outcome = lifecycle.set_state(
            self._session.runtime, listed_name(self._session, workflow), "completing"
        )
        self._need_fleet()
        return outcome.state

    def runs(self, selector: Selector, cursor: str | None, limit: int) -> Page[RunSummary]:
        return paging.runs_page(self._session, selector, cursor=cursor, limit=limit)

    def select(self, selector: Selector, statuses: Sequence[str]) -> Iterable[RunSummary]:
        return select(self._session, selector, statuses)

    def erase(self, selector: Selector, run: str | None, apply: bool) -> Erasure:
        return erasing.erase(self._session, selector, run=run, apply=apply)

    def erasures(self) -> list[ErasureRecord]:
        return erasing.records(self._session)

    def summary(self, run: str) -> RunSummary:
        return views.summary(self._session.store, run)

    def view(self, run: str) -> RunView:
        return Progress(self._session.runtime, run).refresh()

    def wait(self, run: str, timeout_s: float | None) -> RunSummary:
        seen = waiting.wait_for(self._session, run, timeout_s, until_held=False)
        if seen is None:
            raise waiting.unanswered(self._session, timeout_s)
        return seen

    def cancel(self, run: str, undo: bool) -> None:
        if runs.cancel(self._session, run, undo=undo):
            self._need_fleet()

    def standing_writes(self, run: str) -> list[StandingWrite]:
        return runs.standing_writes(self._session, run)

    def set_suspended(self, run: str, suspended: bool) -> bool:
        is_unfinished = runs.set_suspended(self._session, run, suspended, by=self._by)
        self._need_fleet()
        return is_unfinished

    def migrate(self, runs: Sequence[RunSummary], request: MigrationRequest, apply: bool) -> Iterable[Move]:
        deployed = migrating.StoredVersions(self._session, self._by)
        yield from migrating.migrate(deployed, runs, request, apply=apply)
        if apply:
            self._need_fleet()

    def abandon(self, run: str, path: str, attempt: int | None) -> None:
        runs.abandon(self._session, run, path, attempt)
        self._need_fleet()

    def resolve(self, run: str, path: str, how: How, value: Value, hold: int | None) -> None:
        runs.resolve(self._session, run, path, how, value, hold=hold)
        self._need_fleet()

    def retry(
        self, run: str, request: RetryRequest, against: Path | None, force: bool, accept: Sequence[str] | None
    ) -> Retried:
        if against:
            request = replace(request, against=plan_of(self._session.project, against))
        retried = retries.retry(self._session, run, request, force=force, accept=accept)
        self._need_fleet()
        return retried
