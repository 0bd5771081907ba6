"""The list of workflows, and one workflow with its versions, events and queues."""

import itertools
from collections.abc import Iterator
from typing import Final, get_args

from fastapi import Request, Response

from workfile_celery.client import deployments, drafts, paging
from workfile_celery.client.deployments import EntryView
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.doctor.fleet import Fleet
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import ValueWithheld, reveal
from workfile_celery.runtime.views import ENDED, UNFINISHED, RunSummary, summaries
from workfile_celery.server.access import ServerSession
from workfile_celery.server.activations import warnings_for
from workfile_celery.server.dashboard.display import epoch_ms
from workfile_celery.server.dashboard.graphs import graph_of_program
from workfile_celery.server.dashboard.logins import Admin, Form, Operator, Viewer
from workfile_celery.server.dashboard.pages import done, new_router, number, page
from workfile_celery.store import archived
from workfile_celery.store import deployments as stored
from workfile_celery.store.queues import read_queues
from workfile_celery.store.receipts import Disposition
from workfile_celery.store.runs import count_with_status, latest_of
from workfile_triggers import lifecycle
from workfile_triggers.schedule.occurrences import AFTER, schedule_for, times_after

_WORKFLOWS_SHOWN: Final = 50
_LINES_SHOWN: Final = 200
_OCCURRENCES_SHOWN: Final = 5

router = new_router()


@router.get("/")
def workflows(request: Request, key: Viewer, session: ServerSession, name: str = "") -> Response:
    def wanted(names: list[str]) -> list[str]:
        return [each for each in names if key.sees(each) and name.casefold() in each.casefold()]

    names = wanted(stored.names(session.store))
    at = max(1, number(request.query_params, "page", 1))
    shown = names[(at - 1) * _WORKFLOWS_SHOWN : at * _WORKFLOWS_SHOWN]
    counts, archive_problem = {}, None
    try:
        for status in (*UNFINISHED, *ENDED):
            counts[status] = count_with_status(session.store, status, key.workflows)
    except WorkfileError as refusal:
        if not archived.is_trouble(refusal):
            raise
        archive_problem = refusal.message
    return page(
        request,
        "workflows.html",
        rows=[(deployments.as_listed(session, each), _latest(session, each, 14)) for each in shown],
        drafts=sorted(set(wanted(drafts.names(session))) - set(names)),
        counts=counts,
        archive_problem=archive_problem,
        has_beat=Fleet(session).has_beat,
        name=name,
        page=at,
        has_more=len(names) > at * _WORKFLOWS_SHOWN,
        now_ms=session.store.now_ms(),
    )


def _latest(session: Session, name: str, count: int) -> list[RunSummary]:
    """Without the archive, return those in Redis: a workflow must still be there to pause or to trigger."""
    try:
        return paging.runs_page(session, Selector(name), limit=count).items
    except WorkfileError as refusal:
        if not archived.is_trouble(refusal):
            raise
    return summaries(session.store, [run.id for run in latest_of(session.store, name, count)])


@router.get("/workflows/{name}")
def workflow(request: Request, _: Viewer, session: ServerSession, name: str) -> Response:
    view = deployments.describe(session, name)
    program = session.runtime.programs.program(view.digest, None, None) if view.digest else None
    return page(
        request,
        "workflow.html",
        name=name,
        workflow=view,
        declared=deployments.declared_versions(session, view),
        graph=program and graph_of_program(program).source,
        coming={entry.entry: list(_coming(session, name, entry)) for entry in view.triggers},
        runs=_latest(session, name, 8),
        now_ms=session.store.now_ms(),
    )


def _coming(session: Session, name: str, entry: EntryView) -> Iterator[int]:
    """A poll has only its next time, and so has a schedule that is itself a secret."""
    if entry.next_at is None:
        return
    yield (next_ms := epoch_ms(entry.next_at))
    record = stored.load(session.store, name, with_secrets=False).active.record
    for each in session.runtime.programs.plan(record.digest).workflow.triggers:
        if each.name == entry.entry and each.trigger.kind == "schedule" and each.trigger.name != AFTER:
            try:
                schedule = schedule_for(each.trigger.name, reveal(record.entries[each.name].config))
            except ValueWithheld:
                return
            yield from itertools.islice(times_after(schedule, next_ms), _OCCURRENCES_SHOWN - 1)


@router.get("/workflows/{name}/events")
def events(
    request: Request,
    _: Viewer,
    session: ServerSession,
    name: str,
    id: str = "",
    disposition: str = "",
    before: str = "",
) -> Response:
    found = paging.events_page(
        session, name, id=id or None, disposition=disposition or None, cursor=before or None, limit=50
    )
    return page(
        request,
        "events.html",
        name=name,
        workflow=deployments.describe(session, name),
        events=found.items,
        older=found.next_cursor,
        before=before,
        id=id,
        disposition=disposition,
        dispositions=get_args(Disposition),
        now_ms=session.store.now_ms(),
    )


@router.get("/workflows/{name}/queues")
def queues(request: Request, _: Viewer, session: ServerSession, name: str) -> Response:
    deployment = stored.load(session.store, name, with_secrets=False)
    return page(
        request,
        "queues.html",
        name=name,
        workflow=deployments.describe(session, name),
        lines=read_queues(session.store, deployment, _LINES_SHOWN),
        most=_LINES_SHOWN,
        now_ms=session.store.now_ms(),
    )


@router.post("/workflows/{name}/state")
def set_state(key: Operator, session: ServerSession, name: str, form: Form) -> Response:
    state = next((each for each in get_args(stored.State) if each == form.get("state")), None)
    if state is None:
        raise WorkfileError("request.invalid", "The state must be active, paused, completing or archived.")
    was = stored.load(session.store, name, with_secrets=False).state
    if state in ("completing", "archived") or was == "completing":
        key.need("admin")
    lifecycle.set_state(session.runtime, name, state, expected=number(form, "generation"))
    return done(f"{name} is {state}.")


@router.post("/workflows/{name}/rollback")
def roll_back(key: Admin, session: ServerSession, name: str, form: Form) -> Response:
    version, generation = number(form, "version"), number(form, "generation")
    now = lifecycle.roll_back(
        session.runtime, session.project, name, version, expected=generation, permit=key.need_connections
    )
    return done(" ".join([f"Version {version} of {name} is active.", *warnings_for(session, key, [now])]))
