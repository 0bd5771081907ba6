"""A delivery as the trigger's payload, and what the trigger's `only` and `id` make of it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypedDict
from urllib.parse import parse_qsl

from workfile_celery.sdk import SCHEMA_REGION, ActionError

# A payload is stored and shown. With its signature, a reader could send it again.
_CREDENTIAL = re.compile(r"authorization|cookie|signature|secret|password|token|api[-_]?key")
_FORM = "application/x-www-form-urlencoded"


class Request(TypedDict):
    body: Annotated[Any, SCHEMA_REGION]
    headers: dict[str, str]
    query: dict[str, str]


def json_or_text(raw: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        value = json.loads(raw)
        # NaN and half a surrogate pair can be parsed, but not stored.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        return value
    return raw.decode(errors="replace") if raw else None


def request_of(raw: bytes, headers: Mapping[str, str], query: Mapping[str, str]) -> Request:
    kept = {name.lower(): value for name, value in _without_credentials(headers).items()}
    body = json_or_text(raw)
    # JSON is tried first, since curl calls any body a form.
    if isinstance(body, str) and kept.get("content-type", "").lower().startswith(_FORM):
        body = dict(parse_qsl(body, keep_blank_values=True))
    return {"body": body, "headers": kept, "query": _without_credentials(query)}


def _without_credentials(named: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in named.items() if not _CREDENTIAL.search(name.lower())}


def is_wanted(request: Mapping[str, Any], only: Mapping[str, Any] | None) -> bool:
    return all(
        any(
            _equal(_at(request, path), value)
            for value in (allowed if isinstance(allowed, list) else [allowed])
        )
        for path, allowed in (only or {}).items()
    )


def id_at(request: Mapping[str, Any], path: str) -> str:
    found = _at(request, path)
    if type(found) not in (str, int) or found == "":
        raise ActionError("webhook.id", f"The request has no string or int at {path}.")
    return str(found)


def _at(request: Mapping[str, Any], path: str) -> Any:
    part, _, rest = path.partition(".")
    value = request.get(part)
    names = rest.split(".") if part == "body" else [rest.lower() if part == "headers" else rest]
    for name in names if rest else ():
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _equal(left: Any, right: Any) -> bool:
    return left == right and isinstance(left, bool) == isinstance(right, bool)
