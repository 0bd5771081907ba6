"""What a step asks for and gets, and the faults in a request that need no network to find."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypedDict
from urllib.parse import unquote

from workfile_celery.sdk import SCHEMA_REGION, ActionError, File

# A list repeats the name, and a null leaves it out.
Fields = dict[str, str | int | float | bool | list[str | int | float | bool] | None]

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


class Binary(TypedDict):
    """Bytes. The other members let a webhook's file be passed on as it is, and are not sent."""

    base64: str
    filename: NotRequired[str]
    content_type: NotRequired[str]


class Part(TypedDict, total=False):
    """A file, or another part of a multipart form. It has one of `content` and `base64`."""

    content: str | Binary | File
    base64: str
    filename: str | None
    content_type: str | None


Form = dict[str, str | int | float | bool | File | Part | list[str | int | float | bool | File | Part] | None]


class Reply(TypedDict):
    """Header names are in lower case."""

    status: int
    headers: dict[str, str]
    body: Annotated[Any, SCHEMA_REGION]


class Download(TypedDict):
    """Header names are in lower case."""

    status: int
    headers: dict[str, str]
    file: File


@dataclass(frozen=True, repr=False)
class Call:
    method: str
    url: str
    query: Fields
    headers: Mapping[str, str]
    json: Any = None
    form: Form | None = None
    body: str | Binary | File | None = None
    idempotency_key: str | None = None
    # The URL comes from data, so it reaches a private address only if `allowed_hosts` lists its host.
    public_only: bool = False

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


def objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """For literals at validation, and for all arguments at run time. No value is quoted."""
    bodies = [name for name in ("json", "form", "body") if arguments.get(name) is not None]
    if len(bodies) > 1:
        yield bodies[1], f"A request has one body, but this one has {' and '.join(bodies)}."
    if problem := _url_problem(arguments.get("url", "")):
        yield "url", problem
    for name, value in (arguments.get("headers") or {}).items():
        if problem := header_problem(name, value):
            yield "headers", problem
    yield from _body_objections(arguments)


def parts_of(value: Any) -> list[Any]:
    """Return the files and other parts among the values of a form's field."""
    items = value if isinstance(value, list) else [value]
    return [{"content": i} if isinstance(i, File) else i for i in items if isinstance(i, dict | File)]


def bytes_of(content: str | Mapping[str, Any]) -> bytes:
    """Text goes as UTF-8. Base64 may be in lines, in the alphabet for URLs, and without its padding."""
    if isinstance(content, str):
        return content.encode()
    text = "".join(content["base64"].split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise ActionError("http.request", "The text of `base64` is not base64.") from None


def _body_objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    headers = {
        name.lower(): value.strip().lower() for name, value in (arguments.get("headers") or {}).items()
    }
    if arguments.get("json") is not None and headers.get("content-type", "").startswith("multipart/"):
        yield "json", "A multipart body is given as `form`, not as `json`."
    if problem := _base64_problem(arguments.get("body")):
        yield "body", problem
    for value in (arguments.get("form") or {}).values():
        for part in parts_of(value):
            if problem := part_problem(part):
                yield "form", problem


def part_problem(part: Mapping[str, Any]) -> str | None:
    if ("content" in part) == ("base64" in part):
        return "A part of a form needs exactly one of `content` and `base64`."
    problem = header_problem("Content-Type", part.get("content_type") or "")
    return problem or _base64_problem(part.get("content", part))


def _base64_problem(content: Any) -> str | None:
    try:
        if isinstance(content, dict):
            bytes_of(content)
    except ActionError as error:
        return error.message
    return None


def _url_problem(url: str) -> str | None:
    scheme = SCHEME.match(url)
    if scheme and scheme[1].lower() not in ("http", "https"):
        return "The URL must start with http:// or https://."
    if _CONTROL.search(url):
        return "The URL holds a line break or another control character."
    if ".." in re.split(r"[/\\]", unquote(re.split("[?#]", url)[0])):
        return "The URL's path holds `..`, which could lead to another resource than the one meant."
    return None


def header_problem(name: str, value: str) -> str | None:
    if not _HEADER_NAME.fullmatch(name):
        return "A header's name is empty, or holds a space, a colon or another character that HTTP forbids."
    if name.lower() in _FRAMING_HEADERS:
        return f"The header {name} is set from the body, and cannot be given."
    if _CONTROL.search(value):
        return f"The header {name} holds a line break or another control character."
    return None
