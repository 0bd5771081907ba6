"""The list of runs, and one run with its graph, timeline and steps."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Final, TypeAlias

import msgspec
from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import UNSET

from workfile_celery.client import paging
from workfile_celery.client.runs import caution_on_cancelling
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.doctor import stalls
from workfile_celery.engine.program import Program
from workfile_celery.errors import WorkfileError
from workfile_celery.graph.model import Flow
from workfile_celery.plan.values import conceal
from workfile_celery.runtime.views import ENDED, UNFINISHED, RunSummary
from workfile_celery.runtime.views.history import History, lines_of, waiting_line
from workfile_celery.server.access import ServerSession, visible_run
from workfile_celery.server.dashboard import holds
from workfile_celery.server.dashboard.graphs import Graph, graph_of_program
from workfile_celery.server.dashboard.live_runs import LiveRun, LiveRuns
from workfile_celery.server.dashboard.logins import Viewer
from workfile_celery.server.dashboard.pages import new_router, number, page
from workfile_celery.server.dashboard.timeline import Filter, status_of, timeline_of
from workfile_celery.server.keys import Key
from workfile_celery.store import deployments

_FILTERS: Final = ("workflow", "status", "code", "step", "search", "version", "since", "until", "id")
_RUNS_SHOWN: Final = 50
_HOLDS_SHOWN: Final = 3
_WAITS_SHOWN: Final = 3

router = new_router()


async def _live_runs(request: Request) -> LiveRuns:
    live_runs: LiveRuns = request.app.state.live_runs
    return live_runs


KeptRuns: TypeAlias = Annotated[LiveRuns, Depends(_live_runs)]


@router.get("/runs")
def runs(request: Request, key: Viewer, session: ServerSession, cursor: str = "") -> Response:
    given = {name: request.query_params.get(name, "").strip() for name in _FILTERS}
    found, problem = paging.Page[RunSummary]([], None), None
    try:
        found = _matching(session, key, given, cursor)
    except WorkfileError as refusal:
        if refusal.code not in ("usage", "run.not_found", "workflow.no_version"):
            raise
        problem = re.sub(r"--(since|until|search|version)", lambda found: found[1].title(), refusal.message)
    return page(
        request,
        "runs.html",
        runs=found.items,
        older=found.next_cursor,
        problem=problem,
        cursor=cursor,
        given=given,
        names=[name for name in deployments.names(session.store) if key.sees(name)],
        statuses=(*UNFINISHED, *ENDED),
        now_ms=session.store.now_ms(),
    )


def _matching(session: Session, key: Key, given: dict[str, str], cursor: str) -> paging.Page[RunSummary]:
    if given["id"]:
        return paging.Page([visible_run(session, key, given["id"])], None)
    texts: dict[str, Any] = {name: text for name, text in given.items() if text}
    selector = Selector(**texts)
    return paging.runs_page(
        session, selector, workflows=key.workflows, cursor=cursor or None, limit=_RUNS_SHOWN
    )


@router.get("/runs/{id}")
def run(
    request: Request,
    key: Viewer,
    session: ServerSession,
    live_runs: KeptRuns,
    id: str,
    step: str = "",
    status: str = "",
    box: str = "",
    find: str = "",
) -> Response:
    name = visible_run(session, key, id).workflow
    wanted, at = Filter(status, box, find.strip()), number(request.query_params, "page", 0) or None
    with live_runs.checkout(session.runtime, id) as live:
        view, now_ms = live.refresh(), session.store.now_ms()
        program = _program(session, live, view.digest)
        graph = graph_of_program(program) if program else Graph(Flow(), None)
        timeline = timeline_of(live, view, graph.flow, wanted, at, step, now_ms)
        shown = next((each for each in view.steps if each.path == step), None)
        return page(
            request,
            "run.html",
            run=view,
            caution=caution_on_cancelling(view),
            is_deployed=key.sees(name) and name in deployments.names(session.store),
            graph=graph.source,
            marks=msgspec.json.encode(timeline.marks).decode(),
            selected_box=graph.flow.places.get(live.spans[step].place, "") if shown else "",
            timeline=timeline,
            wanted=wanted,
            holds=holds.choices(live.state, program, view, step, _HOLDS_SHOWN),
            waits=list(itertools.islice(holds.awaited(live.state), _WAITS_SHOWN)),
            step=shown,
            step_status=shown and status_of(live, shown),
            details=shown and live.details(step),
            now_ms=now_ms,
        )


def _program(session: Session, live: LiveRun, digest: str) -> Program | None:
    """None if this release cannot read the plan. The journal is still worth showing."""
    programs, created = session.runtime.programs, live.state.created
    try:
        return programs.of(created) if created else programs.program(digest, None, None)
    except WorkfileError:
        return None


@router.get("/runs/{id}/why")
def why(request: Request, key: Viewer, session: ServerSession, id: str) -> Response:
    visible_run(session, key, id)
    return page(request, "why.html", run=stalls.show(session, id))


@router.get("/runs/{id}/value")
def value(
    key: Viewer, session: ServerSession, live_runs: KeptRuns, id: str, part: str = "", step: str = ""
) -> Response:
    visible_run(session, key, id)
    with live_runs.checkout(session.runtime, id) as live:
        view = live.refresh()
        parts = {"inputs": view.inputs, "payload": view.payload, "outputs": view.outputs}
        if step:
            details = live.details(step)
            parts = {"input": details.input, "result": details.result}
    if parts.get(part, UNSET) is UNSET:
        raise WorkfileError("request.not_found", "The run has no such value.")
    text = json.dumps(conceal(parts[part]), ensure_ascii=False)
    return Response(text, media_type="application/json", headers=_download(f"{part}.json"))


@router.get("/runs/{id}/journal")
def journal(key: Viewer, session: ServerSession, id: str) -> Response:
    name = f"{visible_run(session, key, id).id}.jsonl"

    def lines() -> Iterator[bytes]:
        history, encoder = History(session.store, id), msgspec.json.Encoder()
        for turn, accepted_ms in history.read():
            yield encoder.encode_lines(lines_of(turn, accepted_ms))
        yield encoder.encode_lines(map(waiting_line, history.waiting))

    return StreamingResponse(lines(), media_type="application/jsonl", headers=_download(name))


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
