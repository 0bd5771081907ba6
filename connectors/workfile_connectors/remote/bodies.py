"""JSON values as the parts of a request."""

import json
from typing import Any

import httpx

from workfile_celery.sdk import ActionError
from workfile_connectors.http import urls
from workfile_connectors.http.call import Fields

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_fields(given: dict[str, Any]) -> Fields:
    """A list repeats the name, and a null leaves it out."""
    return {
        name: [as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
        for name, value in given.items()
        if value is not None
    }


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def encode_body(body: Any, content_type: str | None) -> tuple[bytes, str]:
    """A string goes as it is. Anything else is JSON, unless the content type is that of a form."""
    if isinstance(body, str):
        return body.encode(), content_type or "text/plain; charset=utf-8"
    kind = media_type(content_type or "")
    if kind not in (FORM, MULTIPART):
        return as_text(body).encode(), content_type or "application/json"
    if not isinstance(body, dict):
        raise ActionError("http.request", f"A body of the type {kind} is an object or a string.")
    fields = as_fields(body)
    if kind == FORM:
        return urls.encode(fields).encode(), content_type or FORM
    parts = [
        (name, (None, str(item).encode()))
        for name, items in fields.items()
        if isinstance(items, list)
        for item in items
    ]
    encoded = httpx.Request("POST", "", files=parts)
    return encoded.read(), encoded.headers.get("content-type", kind)
