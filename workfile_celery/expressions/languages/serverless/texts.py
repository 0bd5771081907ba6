"""Values as the text that URIs and programs take."""

import json
from urllib.parse import quote

from workfile_celery.plan.values import Fault, Value, kind_of


def text(value: Value) -> str:
    if value is None or type(value) is str:
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def texts(value: Value) -> list[str]:
    if type(value) is not list:
        raise Fault(f"`arguments` must be a list, not {kind_of(value)}.")
    return list(map(text, value))


def named_texts(value: Value) -> dict[str, str]:
    if type(value) is not dict:
        raise Fault(f"`environment` must be a map, not {kind_of(value)}.")
    return {name: text(member) for name, member in value.items()}


def uri_part(value: Value, name: str) -> str:
    """RFC 6570's simple expansion."""
    if type(value) in (list, dict):
        raise Fault(f"{{{name}}} in the URI must be a string, a number or a bool, not {kind_of(value)}.")
    return quote(text(value), safe="")
