"""Erasing runs, and the records of who has."""

from dataclasses import dataclass

from fastapi import Response
from pydantic import Field

from workfile_celery.client import erasing
from workfile_celery.client.erasing.reports import Erasure, ErasureRecord
from workfile_celery.server.access import Admin, ServerSession, Viewer
from workfile_celery.server.api.bulk import Selection
from workfile_celery.server.api.routing import keyed_router, reply

router = keyed_router("erasing")


class EraseMany(Selection):
    workflow: str | None = None
    run: str | None = Field(None, description="One run's id, in place of a selection.")


@dataclass(frozen=True)
class ErasureRecords:
    items: list[ErasureRecord]


@router.post("/bulk/erase", response_model=Erasure)
def erase_runs(key: Admin, session: ServerSession, body: EraseMany) -> Response:
    """Erase the ended runs of a selection, with their children, retries, events and notifications."""
    # What goes with a run may be any workflow's.
    key.need_every_workflow()
    return reply(erasing.erase(session, body.selector(key), run=body.run, apply=body.apply, by=key.by))


@router.get("/erasures", response_model=ErasureRecords)
def list_erasures(key: Viewer, session: ServerSession) -> Response:
    """List who has erased how much, newest first. A limited key sees none."""
    return reply(ErasureRecords(erasing.records(session) if key.workflows is None else []))
