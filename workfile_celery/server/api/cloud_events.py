"""CloudEvents 1.0 over HTTP, in the structured, batched and binary modes."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Final
from urllib.parse import unquote

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from workfile_celery.client import events
from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.server.access import Operator, ServerSession
from workfile_celery.server.api.routing import keyed_router, media_type, parse_json, reply
from workfile_celery.store.events import Published

router = keyed_router("events")

_ONE: Final = "application/cloudevents+json"
_BATCH: Final = "application/cloudevents-batch+json"
_REQUIRED: Final = ("specversion", "id", "source", "type")
_ATTRIBUTE: Final = re.compile(r"[a-z0-9]+")
_LARGEST_BATCH: Final = 1000
_SCHEMA: Final = {
    "type": "object",
    "required": list(_REQUIRED),
    "properties": {name: {"type": "string", "minLength": 1} for name in _REQUIRED}
    | {"specversion": {"const": "1.0"}, "data": {}},
}
_CONTENT: Final = {_ONE: {"schema": _SCHEMA}, _BATCH: {"schema": {"type": "array", "items": _SCHEMA}}}


@dataclass(frozen=True)
class Publications:
    items: list[Published]


@router.post(
    "/cloudevents",
    status_code=202,
    response_model=Publications,
    openapi_extra={"requestBody": {"content": _CONTENT}},
)
async def emit_cloud_events(key: Operator, session: ServerSession, request: Request) -> Response:
    """Publish each under its `type`, with the whole event as the payload. `source` and `id` identify it."""
    key.need_every_workflow()
    return await run_in_threadpool(_publish, session, request, await request.body())


def _publish(session: Session, request: Request, raw: bytes) -> Response:
    found = [_checked(event) for event in _events(request, raw)]
    # All are checked before any is published.
    for event in found:
        events.checked_event(session, event["type"], event)
    published = [
        events.emit(session, event["type"], event, id=json.dumps([event["source"], event["id"]]))
        for event in found
    ]
    shown = [Published(e["id"], p.duplicate, p.woken) for e, p in zip(found, published, strict=True)]
    return reply(Publications(shown), 202)


def _events(request: Request, raw: bytes) -> list[Value]:
    kind = media_type(request)
    if kind == _ONE:
        return [parse_json(raw)]
    if kind == _BATCH:
        batch = parse_json(raw)
        if not isinstance(batch, list) or len(batch) > _LARGEST_BATCH:
            raise WorkfileError("event.invalid", f"A batch is a list of at most {_LARGEST_BATCH} events.")
        return batch
    if kind.startswith("application/cloudevents") or "ce-specversion" not in request.headers:
        raise WorkfileError("request.media_type", f"Send {_ONE}, {_BATCH}, or data with ce- headers.")
    return [_binary(request, raw)]


def _binary(request: Request, raw: bytes) -> Value:
    event: dict[str, Value] = {}
    for name, value in request.headers.items():
        if name.startswith("ce-") and name not in ("ce-data", "ce-data_base64"):
            try:
                event[name.removeprefix("ce-")] = unquote(value.encode("latin-1"), errors="strict")
            except UnicodeError:
                raise WorkfileError("event.invalid", f"{name} is not percent-encoded UTF-8.") from None
    if kind := media_type(request):
        event["datacontenttype"] = request.headers["content-type"]
    return event | _data(kind, raw) if raw else event


def _data(kind: str, raw: bytes) -> dict[str, Value]:
    if kind.endswith(("/json", "+json")):
        return {"data": parse_json(raw)}
    is_text = kind.startswith("text/") or kind.endswith(("/xml", "+xml"))
    if is_text and (text := raw.decode(errors="replace")).encode() == raw:
        return {"data": text}
    return {"data_base64": base64.b64encode(raw).decode()}


def _checked(event: Value) -> dict[str, Value]:
    if not isinstance(event, dict):
        raise _invalid("must be an object")
    for name in _REQUIRED:
        if not isinstance(event.get(name), str) or not event[name]:
            raise _invalid(f"needs `{name}`, as a string that is not empty")
    if event["specversion"] != "1.0":
        raise _invalid("must have the `specversion` 1.0")
    if "data" in event and "data_base64" in event:
        raise _invalid("cannot have both `data` and `data_base64`")
    for name in event.keys() - {"data", "data_base64"}:
        if not _ATTRIBUTE.fullmatch(name) or isinstance(event[name], dict | list):
            raise _invalid(f"has `{name[:80]}`, but an attribute is a scalar named in a-z and 0-9")
    try:
        if event.get("time") is not None:
            times.parse_timestamp(str(event["time"]))
    except ValueError:
        raise _invalid("has a `time` that is not a timestamp") from None
    return event


def _invalid(cause: str) -> WorkfileError:
    return WorkfileError("event.invalid", f"A CloudEvent {cause}.")
