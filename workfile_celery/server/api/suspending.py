"""Holding runs before their next step, and letting them go again."""

from fastapi import Response

from workfile_celery.client import bulk, runs
from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.session import Session
from workfile_celery.runtime.views import RunView
from workfile_celery.runtime.views.progress import Progress
from workfile_celery.server.access import Operator, ServerSession, visible_run
from workfile_celery.server.api.bulk import Changes, Selection
from workfile_celery.server.api.routing import RunId, keyed_router, reply
from workfile_celery.server.keys import Key

router = keyed_router("runs")


@router.post("/runs/{run}/suspend", status_code=202, response_model=RunView)
def suspend_run(key: Operator, session: ServerSession, run: RunId) -> Response:
    """Hold the run and its children before their next step. Results, events and timers are kept."""
    return _one(session, key, run, suspended=True)


@router.post("/runs/{run}/resume", status_code=202, response_model=RunView)
def resume_run(key: Operator, session: ServerSession, run: RunId) -> Response:
    """Let a suspended run and its children go on."""
    return _one(session, key, run, suspended=False)


@router.post("/bulk/suspend", response_model=Changes)
def suspend_runs(key: Operator, session: ServerSession, body: Selection) -> Response:
    """Suspend the unfinished runs of a selection."""
    return _many(session, key, body, suspended=True)


@router.post("/bulk/resume", response_model=Changes)
def resume_runs(key: Operator, session: ServerSession, body: Selection) -> Response:
    """Resume the suspended runs of a selection."""
    return _many(session, key, body, suspended=False)


def _one(session: Session, key: Key, run: str, *, suspended: bool) -> Response:
    visible_run(session, key, run)
    if not runs.set_suspended(session, run, suspended, by=key.by):
        raise runs.has_ended(run)
    return reply(Progress(session.runtime, run).refresh(), 202)


def _many(session: Session, key: Key, body: Selection, *, suspended: bool) -> Response:
    operations = FleetOperations(session, starts_fleet=False, by=key.by)
    changes = bulk.set_suspended(operations, body.selector(key), suspended, apply=body.apply)
    return reply(Changes(body.apply, list(changes)))
