"""/v1/workflows: triggering runs, reading them, cancelling them and waking them."""

import uuid
from collections.abc import Callable
from typing import Annotated, Any, Final, TypeAlias

import msgspec
from fastapi import APIRouter, Depends, Request
from msgspec import Struct
from starlette.responses import JSONResponse

from workfile_celery.client import events, paging, runs
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.engine.inputs import Event
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.notifications.naming import DIGESTS, FORMAT
from workfile_celery.plan import times
from workfile_celery.plan.values import Value, conceal
from workfile_celery.runtime import starting, views
from workfile_celery.runtime.views import ENDED, RunSummary
from workfile_celery.server.access import Operator, ServerSession, Viewer, visible_run
from workfile_celery.server.keys import Key
from workfile_celery.server.notifications import wire
from workfile_celery.server.notifications.idempotency import start_once
from workfile_celery.server.notifications.listings import Listings
from workfile_celery.server.notifications.timeline import Timeline, Visit, trigger_data_of
from workfile_celery.server.notifications.wire import RawBody
from workfile_celery.server.notifications.workflows import listing_for
from workfile_celery.server.services import services_of
from workfile_celery.store import open_waits
from workfile_celery.store.journal import no_such_run

router = APIRouter(prefix="/workflows")

_STATUSES: Final = {"queued": "pending", "held": "waiting", "suspended": "waiting", "succeeded": "completed"}
# For each status of this API, the engine's one that holds all such runs, if there is just one.
_INDEXED_AS: Final = {
    "pending": "queued",
    "running": "running",
    "waiting": None,
    "cancelling": None,
    "completed": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
}

EventName: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class Trigger(Struct):
    trigger_data: dict[str, Any]


class PostedEvent(Struct):
    """In either of the two spellings that clients have."""

    event_name: EventName | None = None
    event_data: dict[str, Any] | None = None
    event: EventName | None = None
    data: dict[str, Any] | None = None


async def _spelling(request: Request) -> Callable[[str], str]:
    """The Python SDK takes only lower case, and the others wait for ever on it."""
    case = services_of(request).options.run_status_case
    is_generated = request.headers.get("user-agent", "").startswith("OpenAPI-Generator/")
    return str.lower if case == "lower" or (case == "auto" and is_generated) else str.capitalize


Spelling: TypeAlias = Annotated[Callable[[str], str], Depends(_spelling)]


@router.post("/{key}/trigger")
def trigger(
    caller: Operator,
    session: ServerSession,
    spell: Spelling,
    key: str,
    body: RawBody,
    idempotency_key: wire.IdempotencyKey = None,
) -> JSONResponse:
    listing = listing_for(session, caller, key)
    # A body with other members but not this one is a slip, and must not start a run without its data.
    data = wire.parse(body, Trigger).trigger_data if wire.parse(body, dict[str, msgspec.Raw]) else {}
    request = starting.Request(data, idempotency_key=idempotency_key, by=caller.by)

    def start(request: starting.Request) -> str:
        if listing.status != "active":
            reason = "is disabled" if listing.is_disabled else "has no active version"
            raise WorkfileError("workflow.not_found", f"The workflow {key} {reason}.")
        return runs.start_deployed(session, key, request)

    run, is_new = start_once(session, key, request, start)
    status = "pending" if is_new else _status(session, views.summary(session.store, run))
    return JSONResponse({"run_id": run, "status": spell(status)}, 202 if is_new else 200)


@router.get("/{key}/runs")
def list_runs(
    caller: Viewer,
    session: ServerSession,
    spell: Spelling,
    key: str,
    status: str | None = None,
    external_user_id: str | None = None,
    page_token: str | None = None,
    limit: wire.Limit = wire.PAGE_SIZE,
) -> dict[str, Any]:
    listing_for(session, caller, key)
    wanted = status.lower() if status else None
    if wanted and wanted not in _INDEXED_AS:
        raise wire.Invalid("status", f"status is one of: {', '.join(_INDEXED_AS)}.")

    def is_wanted(run: RunSummary) -> bool:
        if run.newer_format:
            return not external_user_id and wanted in (None, _status(session, run))
        if not _is_ours(session, run) or (wanted and _status(session, run) != wanted):
            return False
        return not external_user_id or _names_user(trigger_data_of(session.store, run.id), external_user_id)

    selector = Selector(key, _INDEXED_AS[wanted] if wanted else None)
    page = paging.runs_page(session, selector, cursor=page_token or None, limit=limit, only=is_wanted)
    items = [_summary(run, spell(wanted or _status(session, run))) for run in page.items]
    return {"items": items, "next_page_token": page.next_cursor}


@router.post("/{key}/events")
def wake_workflow(caller: Operator, session: ServerSession, key: str, body: RawBody) -> dict[str, Any]:
    listing_for(session, caller, key)
    return {"awoken_run_count": open_waits.offer(session.store, _event_in(session, body), workflow=key)}


@router.get("/runs/{id}")
def get_run(caller: Viewer, session: ServerSession, spell: Spelling, id: str) -> dict[str, Any]:
    run = _run_for(session, caller, id)
    timeline = _timeline(session, run)
    listing = Listings(session).find(run.workflow)
    created_ms = times.epoch_ms(times.parse_timestamp(run.created_at))
    is_going = run.status not in ENDED
    return _summary(run, spell(_status(session, run, timeline))) | {
        "version": listing.version_of_run(run.digest, created_ms) if listing else 0,
        "current_step_id": timeline.visits[-1].step_id if timeline.visits and is_going else None,
        "trigger_data": wire.json_text(conceal(timeline.created.inputs)),
        "failure_reason": timeline.failure_reason,
        "steps": [_step(visit) for visit in timeline.visits],
    }


@router.post("/runs/{id}/cancel")
def cancel(caller: Operator, session: ServerSession, spell: Spelling, id: str) -> dict[str, Any]:
    run = _run_for(session, caller, id).id
    if runs.cancel(session, run, by=caller.by):
        return {"status": spell("cancelling")}
    status = _status(session, views.summary(session.store, run))
    # The Python SDK raises on `completed` or `failed` here, and a run must not be called cancelled falsely.
    return {"status": None if spell is str.lower and status != "cancelled" else spell(status)}


@router.post("/runs/{id}/events")
def wake_run(caller: Operator, session: ServerSession, id: str, body: RawBody) -> dict[str, Any]:
    run = _run_for(session, caller, id).id
    return {"awoken_run_count": open_waits.offer(session.store, _event_in(session, body), run=run)}


def _run_for(session: Session, caller: Key, id: str) -> RunSummary:
    try:
        id = str(uuid.UUID(id))
    except ValueError:
        raise no_such_run(id) from None
    run = visible_run(session, caller, id)
    if not _is_ours(session, run):
        raise WorkfileError("run.not_found", f"Run {id} is not a run of a notification workflow.")
    return run


def _is_ours(session: Session, run: RunSummary) -> bool:
    plan = session.runtime.programs.plan(run.digest)
    return plan.source.format == FORMAT and plan.workflow.name == run.workflow != DIGESTS


def _timeline(session: Session, run: RunSummary) -> Timeline:
    return Timeline(session.store, run.id, session.runtime.programs.plan)


def _status(session: Session, run: RunSummary, timeline: Timeline | None = None) -> str:
    # Nothing keeps a waiting run from ending once it is cancelled, so its journal need not be read.
    could_be = run.status in ("running", "held", "suspended") and not run.newer_format
    if could_be and (timeline or _timeline(session, run)).is_cancelling:
        return "cancelling"
    return _STATUSES.get(run.status, run.status)


def _names_user(data: Value, user_id: str) -> bool:
    left = [data]
    while left:
        part = left.pop()
        if isinstance(part, dict):
            if (named := part.get("external_user_id")) is not None and str(named) == user_id:
                return True
            left += part.values()
        elif isinstance(part, list):
            left += part
    return False


def _event_in(session: Session, body: bytes) -> Event:
    posted = wire.parse(body, PostedEvent)
    name = posted.event_name or posted.event
    if name is None:
        raise wire.Invalid("event_name", "The body needs event_name.")
    if (posted.event_name and posted.event) or (posted.event_data is not None and posted.data is not None):
        raise wire.Invalid("event", "Send event_name and event_data, or event and data, but not both.")
    return events.checked_event(session, name, posted.event_data or posted.data or {})


def _summary(run: RunSummary, status: str) -> dict[str, Any]:
    return {
        "id": run.id,
        "workflow_key": run.workflow,
        "status": status,
        "source": "Production",
        "created_at": run.created_at,
        "completed_at": run.ended_at,
    }


def _step(visit: Visit) -> dict[str, Any]:
    has_notification = visit.kind == "send" and isinstance(visit.output, dict)
    return {
        "step_id": visit.step_id,
        "kind": visit.kind,
        "attempt_id": visit.attempt_id,
        "status": visit.status,
        "outcome": visit.outcome,
        "notification_id": visit.output.get("id") if has_notification else None,
        "output_json": None if visit.output is None else wire.json_text(visit.output),
        "next_step_id": visit.next_step_id,
        "next_scheduled_at": wire.time_text(visit.next_scheduled_ms),
        "started_at": wire.time_text(visit.started_ms),
        "completed_at": wire.time_text(visit.completed_ms),
    }
