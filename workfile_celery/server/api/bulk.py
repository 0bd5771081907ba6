"""Changing the runs that a selection finds. Without `apply`, each route only says what it would do."""

from dataclasses import dataclass

from fastapi import Response
from pydantic import Field, StrictInt

from workfile_celery.client import arguments, bulk
from workfile_celery.client.bulk import Change
from workfile_celery.client.selection import Selector
from workfile_celery.engine.state import Status
from workfile_celery.server.access import Operator, ServerSession
from workfile_celery.server.api.routing import Body, keyed_router, reply
from workfile_celery.server.api.runs import (
    PATTERN,
    SEARCH,
    TIME,
    VERSION,
    Cancel,
    RetryOptions,
    Settlement,
    retry_request,
)
from workfile_celery.server.keys import Key

router = keyed_router("bulk")


class Selection(Body):
    workflow: str | None = Field(None, description="A limited key must give it.")
    status: Status | None = None
    code: str | None = Field(None, description=PATTERN)
    step: str | None = Field(None, description=PATTERN)
    labels: dict[str, str | StrictInt] | None = Field(None, description="A run must have each.")
    search: str | StrictInt | None = Field(None, description=SEARCH)
    version: StrictInt | str | None = Field(None, description=VERSION)
    since: str | None = Field(None, description=TIME)
    until: str | None = Field(None, description=TIME)
    apply: bool = Field(False, description="Without it, nothing is changed.")

    def selector(self, key: Key) -> Selector:
        if self.workflow is None:
            key.need_every_workflow()
        else:
            key.need_workflow(self.workflow)
        by_state = self.workflow, self.status, self.code, self.step, self.since, self.until
        return arguments.selector(*by_state, self.labels, self.search, self.version)


class CancelMany(Selection, Cancel):
    pass


class ResolveMany(Selection, Settlement):
    pass


class RetryMany(Selection, RetryOptions):
    pass


@dataclass(frozen=True)
class Changes:
    applied: bool
    items: list[Change]


@router.post("/bulk/cancel", response_model=Changes)
def cancel_runs(key: Operator, session: ServerSession, body: CancelMany) -> Response:
    """Cancel the unfinished runs of a selection."""
    changes = bulk.cancel(session, body.selector(key), apply=body.apply, by=key.by, undo=body.undo)
    return reply(Changes(body.apply, list(changes)))


@router.post("/bulk/resolve", response_model=Changes)
def resolve_runs(key: Operator, session: ServerSession, body: ResolveMany) -> Response:
    """Settle the held steps of a selection."""
    selector, value = body.selector(key), body.checked_value()
    changes = bulk.resolve(session, selector, body.how, value, apply=body.apply, by=key.by)
    return reply(Changes(body.apply, list(changes)))


@router.post("/bulk/retry", response_model=Changes)
def retry_runs(key: Operator, session: ServerSession, body: RetryMany) -> Response:
    """Retry the failed runs of a selection, oldest first."""
    selector, request = body.selector(key), retry_request(session, key, body.workflow, body)
    changes = bulk.retry(session, selector, request, force=body.force, accept=body.accept, apply=body.apply)
    return reply(Changes(body.apply, list(changes)))
