"""A run's journal: in pages, or live as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, Final

from fastapi import Header, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from workfile_celery.client.journal_reader import JournalReader
from workfile_celery.client.paging import Page
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.views import StepProgress
from workfile_celery.server import keys
from workfile_celery.server.access import ServerSession, Viewer, visible_run
from workfile_celery.server.api.routing import Cursor, Limit, RunId, as_json, keyed_router, reply
from workfile_celery.server.errors import error_body
from workfile_celery.server.keys import Key
from workfile_celery.server.services import Services, services_of
from workfile_celery.store import progress

router = keyed_router("runs")

_LOOK_AGAIN_S: Final = 0.2
# Proxies close a connection that says nothing.
_LONGEST_SILENCE_S: Final = 15
_LINES_AT_ONCE: Final = 200
_EVENT: Final = {
    "type": "object",
    "properties": {
        "event": {"enum": ["message", "progress", "end", "error"]},
        "id": {"type": "string"},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}


@router.get("/runs/{run}/history", response_model=Page[dict[str, Any]])
def get_history(
    key: Viewer, session: ServerSession, run: RunId, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """The journal so far, oldest first. The last page adds the inputs that are still `pending`."""
    visible_run(session, key, run)
    reader = JournalReader(session.store, run, cursor)
    lines = reader.take(limit + 1)
    if len(lines) > limit:
        return reply(Page([line for _, line in lines[:limit]], lines[limit - 1][0]))
    return reply(Page([*(line for _, line in lines), *reader.pending()], None))


@router.get(
    "/runs/{run}/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {"schema": _EVENT}}}},
)
def stream_history(
    key: Viewer,
    session: ServerSession,
    request: Request,
    run: RunId,
    last_event_id: Annotated[str | None, Header(description="Go on after this event.")] = None,
) -> Response:
    """A message for each journal entry, as it is committed, and a `progress` event when a step's changes.

    The last is an `end` event, or an `error`.
    """
    visible_run(session, key, run)
    return _Stream(services_of(request), key, run, JournalReader(session.store, run, last_event_id))


class _Stream(StreamingResponse):
    def __init__(self, services: Services, key: Key, run: str, reader: JournalReader) -> None:
        self._services, self._key, self._run, self._reader = services, key, run, reader
        self._reports: dict[str, tuple[int, progress.Report]] = {}
        super().__init__(self._events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._services.lingering(self._key):
            await super().__call__(scope, receive, send)

    async def _events(self) -> AsyncIterator[str]:
        spoke_at = -float(_LONGEST_SILENCE_S)
        while True:
            try:
                text, is_last = await run_in_threadpool(self._next)
            except WorkfileError as refusal:
                text, is_last = f"event: error\ndata: {as_json(error_body(refusal))}\n\n", True
            if text or time.monotonic() - spoke_at >= _LONGEST_SILENCE_S:
                spoke_at = time.monotonic()
                yield text or ":\n\n"
            if is_last:
                return
            await asyncio.sleep(0 if text else _LOOK_AGAIN_S)

    def _next(self) -> tuple[str, bool]:
        if self._services.stopping.is_set():
            raise WorkfileError(
                "server.stopping", "The server is stopping. Connect again with Last-Event-ID."
            )
        lines = self._reader.take(_LINES_AT_ONCE)
        # Only once the journal is caught up with, so that no progress is told long before its step's start.
        news = self._progress() if len(lines) < _LINES_AT_ONCE else ""
        # After reading, so that nothing which happened after a revocation is sent.
        if keys.find(self._services.session.store, self._key.id) is None:
            raise WorkfileError("auth.key", "The API key has been revoked.")
        text = "".join(f"id: {cursor}\ndata: {as_json(line)}\n\n" for cursor, line in lines)
        if lines or (status := self._reader.final_status) is None:
            return text + news, False
        return f"event: end\ndata: {as_json({'id': self._run, 'status': status})}\n\n", True

    def _progress(self) -> str:
        """Return an event for each step whose progress has changed. They have no id, as none is kept."""
        told, self._reports = self._reports, progress.read(self._services.session.store, self._run).reports
        return "".join(
            f"event: progress\ndata: {as_json({'path': path, **vars(StepProgress.of(*report))})}\n\n"
            for path, report in self._reports.items()
            if report != told.get(path)
        )
