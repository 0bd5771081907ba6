"""The Python API."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from uuid import UUID

from workfile_celery.client import arguments, bulk
from workfile_celery.client.arguments import LabelsWanted, When
from workfile_celery.client.bulk import Change
from workfile_celery.client.erasing.reports import Erasure, ErasureRecord
from workfile_celery.client.files import FileMethods
from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.handle import Run
from workfile_celery.client.migrating import Migration, MigrationRequest
from workfile_celery.client.operations import Operations, substitute
from workfile_celery.client.reports import Delivery, RunInfo, RunPage
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session, settings_for
from workfile_celery.client.transactions import refuse_in_transaction
from workfile_celery.engine.state import Status
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.starting import Request
from workfile_celery.store.deployments import State
from workfile_triggers.admission import Incoming


class Selectors(TypedDict, total=False):
    """The keywords by which `Client.runs` chooses runs."""

    workflow: str | None
    status: Status | None
    code: str | None
    step: str | None
    since: When | None
    until: When | None
    labels: LabelsWanted | None
    search: str | int | UUID | None
    version: int | str | None


def _selector(given: Selectors) -> Selector:
    # A misspelt selector must not widen the selection.
    if unknown := given.keys() - Selectors.__optional_keys__:
        raise TypeError(f"There is no selector {min(unknown)!r}.")
    named: dict[str, Any] = dict.fromkeys(Selectors.__optional_keys__) | dict(given)
    return arguments.selector(**named)


class Client(FileMethods):
    """Starts, signals, reads and repairs runs. Threads may share it. Every refusal is a `WorkfileError`.

    Without `redis_url` it uses `WORKFILE_REDIS_URL`, and without that the project's embedded stack, which it
    keeps up until it is closed or the process ends. It connects at its first call.

    Inside a transaction of Django's it refuses to start, trigger or emit, without `ignore_transactions`.
    """

    def __init__(self, redis_url: str | None = None, *, ignore_transactions: bool = False) -> None:
        self._session = Session(settings_for(redis_url))
        self._ignores_transactions = ignore_transactions

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _operations(self) -> Operations:
        return substitute() or FleetOperations(self._session)

    def start(
        self,
        workflow: str | PathLike[str],
        inputs: Any = None,
        *,
        idempotency_key: str | int | UUID | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Start a deployed workflow by its name, or a file by its `Path`.

        `inputs` is a map by name; a Serverless Workflow takes any JSON value.
        Starting again with the same `idempotency_key` gives the same run, and refuses other inputs.
        """
        self._check_transaction("start")
        request = Request(
            arguments.plain_inputs(inputs),
            dry_run=arguments.flag(dry_run, "dry_run"),
            idempotency_key=arguments.idempotency_key(idempotency_key),
        )
        operations = self._operations
        run = operations.start(
            Path(workflow) if isinstance(workflow, PathLike) else arguments.text(workflow, "workflow"),
            request,
        )
        return Run(operations, run)

    def run(self, id: str | UUID) -> Run:
        """An existing run."""
        operations = self._operations
        return Run(operations, operations.summary(str(id)).id)

    def runs(
        self,
        *,
        workflow: str | None = None,
        status: Status | None = None,
        code: str | None = None,
        step: str | None = None,
        labels: LabelsWanted | None = None,
        search: str | int | UUID | None = None,
        version: int | str | None = None,
        since: When | None = None,
        until: When | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> RunPage:
        """Return up to `limit` runs, newest first, chosen as `workfile runs` chooses them.

        For the next page, ask again with the page's `next_cursor` as `cursor`.
        """
        selector = arguments.selector(workflow, status, code, step, since, until, labels, search, version)
        if not isinstance(limit, int) or limit < 1:
            raise WorkfileError("usage", f"limit must be a whole number from 1, not {limit!r}.")
        found: list[RunInfo] = []
        # An empty page would be taken to mean that no run matches, so short ones are joined.
        while True:
            page = self._operations.runs(selector, cursor, limit - len(found))
            found += map(RunInfo.of, page.items)
            if (cursor := page.next_cursor) is None or len(found) == limit:
                return RunPage(tuple(found), cursor)

    def suspend_runs(self, *, apply: bool = False, **selectors: Unpack[Selectors]) -> tuple[Change, ...]:
        """Hold the chosen runs before their next step. Without `apply`, it only says which those are."""
        apply = arguments.flag(apply, "apply")
        return tuple(bulk.set_suspended(self._operations, _selector(selectors), True, apply=apply))

    def resume_runs(self, *, apply: bool = False, **selectors: Unpack[Selectors]) -> tuple[Change, ...]:
        """Let those of the chosen runs go on that are suspended. Without `apply`, it only says which."""
        apply = arguments.flag(apply, "apply")
        return tuple(bulk.set_suspended(self._operations, _selector(selectors), False, apply=apply))

    def erase(
        self, run: str | UUID | None = None, *, apply: bool = False, **selectors: Unpack[Selectors]
    ) -> Erasure:
        """Erase one ended run or the chosen ones for good, with their children, retries and events.

        Without `apply`, it only says what would go. The result's `left` has the runs that must stay for now.
        """
        apply = arguments.flag(apply, "apply")
        return self._operations.erase(_selector(selectors), arguments.key(run, "run"), apply)

    def erasures(self) -> tuple[ErasureRecord, ...]:
        """Return who has erased how much, newest first."""
        return tuple(self._operations.erasures())

    def migrate_runs(
        self,
        *,
        to: int | None = None,
        rename: Mapping[str, str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        apply: bool = False,
        **selectors: Unpack[Selectors],
    ) -> Migration:
        """Check the chosen runs as `Run.migrate` does, and with `apply` move those that can move."""
        request, apply = MigrationRequest.of(to, rename, inputs), arguments.flag(apply, "apply")
        operations = self._operations
        moves = operations.migrate(bulk.to_migrate(operations, _selector(selectors)), request, apply)
        return Migration.of(moves, applied=apply)

    def emit(
        self, event: str, payload: Any = None, *, id: str | UUID | None = None, run: str | UUID | None = None
    ) -> None:
        """Publish an event to triggers and waits, or to one run. An `id` seen before publishes nothing."""
        self._check_transaction("emit")
        given = arguments.plain(payload, "payload", "event.invalid")
        self._operations.emit(
            arguments.text(event, "event"), given, arguments.key(id, "id"), arguments.key(run, "run")
        )

    def trigger(
        self, workflow: str, payload: Any, *, id: str | UUID | None = None, entry: str | None = None
    ) -> Delivery[Run]:
        """Deliver an event to a deployed workflow, through its guard, batch and queue.

        An `id` seen before is a `duplicate`, so a call that failed can safely be made again. An event that
        is rejected, for its payload or a full backlog, raises.
        """
        self._check_transaction("trigger")
        event = Incoming(arguments.plain(payload, "payload", "invocation.trigger"), arguments.event_id(id))
        operations = self._operations
        disposition, run, reason = operations.trigger(arguments.text(workflow, "workflow"), entry, event)
        return Delivery(disposition, Run(operations, run) if run else None, reason)

    def deploy(self, *paths: str | PathLike[str]) -> dict[str, int]:
        """Activate these files, or folders of them: all or none. Returns each workflow's active version."""
        return self._operations.deploy([Path(path) for path in paths])

    def complete(self, workflow: str) -> State:
        """Have a workflow take nothing new, finish what it has accepted, and then be archived.

        Returns `completing`, or `archived` if nothing was left to finish.
        """
        return self._operations.complete(arguments.text(workflow, "workflow"))

    def close(self) -> None:
        self._session.close()

    def _check_transaction(self, method: str) -> None:
        if not self._ignores_transactions:
            refuse_in_transaction(method)
