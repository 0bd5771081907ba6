"""What every route of this API shares: its bodies, times, cursors and errors."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Final, Literal, TypeAlias, TypeVar

import msgspec
from fastapi import Depends, Header, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.responses import JSONResponse

from workfile_celery.client.paging import decode_cursor, encode_cursor
from workfile_celery.errors import WorkfileError
from workfile_celery.notifications.data import NotificationData
from workfile_celery.plan import times
from workfile_celery.plan.typed import untyped
from workfile_celery.server import errors
from workfile_celery.server.access import Admin, Operator, ServerSession, Viewer
from workfile_celery.server.keys import Key

T = TypeVar("T")

Channel: TypeAlias = Literal["email", "in_app", "webhook", "sms", "slack", "teams", "discord"]
Slug: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}\Z")]
Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
Description: TypeAlias = Annotated[str, msgspec.Meta(max_length=500)]
Limit: TypeAlias = Annotated[int, Query(ge=1, le=200)]
IdempotencyKey: TypeAlias = Annotated[str | None, Header(min_length=1, max_length=1000)]
PAGE_SIZE: Final = 50

_STATUSES: Final = {
    "invocation.inputs": 422,
    "request.not_offered": 501,
    "unsupported.format": 503,
    "workflow.archived": 404,
}
_TYPES: Final = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    422: "validation_error",
    429: "rate_limit_error",
    501: "not_implemented_error",
}
_PLACE: Final = re.compile(r" - at `\$\.?(.*)`$")
_MISSING: Final = re.compile(r"(?:missing required|contains unknown) field `(.*?)`")


class Invalid(WorkfileError):
    """`param` names the field or parameter at fault."""

    def __init__(self, param: str | None, message: str, code: str = "request.invalid") -> None:
        super().__init__(code, message)
        self.param = param


def error_response(
    refusal: WorkfileError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    status = status or _status_of(refusal)
    error = {
        "type": _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error"),
        "code": refusal.code,
        "message": refusal.message.encode(errors="replace").decode(),
        "param": refusal.param if isinstance(refusal, Invalid) else None,
    }
    return JSONResponse({"error": error}, status, {**errors.headers_of(refusal), **(headers or {})})


async def refuse_parameter(_: Request, error: RequestValidationError) -> JSONResponse:
    fault = error.errors()[0]
    param = str(fault["loc"][-1])
    return error_response(Invalid(param, f"{param} is not valid: {fault['msg']}."))


def _status_of(refusal: WorkfileError) -> int:
    if isinstance(refusal, Invalid):
        return 400
    ending = {"not_found": 404, "exists": 409}.get(refusal.code.rpartition(".")[2])
    status = errors.status_of(refusal)
    # Clients read 422 as a mismatch with the trigger's schema, and nothing else.
    return _STATUSES.get(refusal.code) or ending or {422: 400, 412: 409}.get(status, status)


async def _raw_body(request: Request) -> bytes:
    return await request.body()


# After the key in a route's parameters, so that a stranger's body is never read.
RawBody: TypeAlias = Annotated[bytes, Depends(_raw_body)]


def parse(body: bytes, kind: type[T]) -> T:
    """No body at all is an empty object."""
    try:
        return msgspec.json.decode(body.strip() or b"{}", type=kind)
    except msgspec.ValidationError as error:
        text = str(error)
        path = [found[1] for found in (_PLACE.search(text), _MISSING.search(text)) if found and found[1]]
        param = ".".join(path) or None
        raise Invalid(param, f"{param or 'The body'} is not valid: {_PLACE.sub('', text)}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(None, f"The body is not JSON: {error}.", "request.malformed") from None
    except RecursionError:
        raise Invalid(None, "The body is nested too deeply.", "request.malformed") from None


def _data(session: ServerSession) -> NotificationData:
    return NotificationData(session.store, session.project.retention)


Data: TypeAlias = Annotated[NotificationData, Depends(_data)]


def _unlimited(key: Key) -> Key:
    key.need_every_workflow()
    return key


async def _any_viewer(key: Viewer) -> Key:
    return _unlimited(key)


async def _any_operator(key: Operator) -> Key:
    return _unlimited(key)


async def _any_admin(key: Admin) -> Key:
    return _unlimited(key)


# For what all workflows share, which a key that is limited to some must not reach.
SharedViewer: TypeAlias = Annotated[Key, Depends(_any_viewer)]
SharedOperator: TypeAlias = Annotated[Key, Depends(_any_operator)]
SharedAdmin: TypeAlias = Annotated[Key, Depends(_any_admin)]


def time_text(at_ms: int | None) -> str | None:
    return None if at_ms is None else times.timestamp_at(at_ms)


def time_ms(moment: datetime | None, param: str) -> int | None:
    """A time without an offset is UTC."""
    try:
        return None if moment is None else times.epoch_ms(moment.replace(tzinfo=moment.tzinfo or UTC))
    except OverflowError:
        raise Invalid(param, f"{param} is out of range.") from None


def json_text(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=untyped).decode()


def cursor_for(position: str | None) -> str | None:
    return position and encode_cursor(f"@{position}")


def position_of(cursor: str | None) -> str | None:
    if not cursor:
        return None
    text = decode_cursor(cursor)
    if not text.startswith("@"):
        raise Invalid("cursor", "The cursor is not one that an earlier page gave.")
    return text[1:]


def text_of(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        raise Invalid(None, "The body is not UTF-8.", "request.malformed") from None
