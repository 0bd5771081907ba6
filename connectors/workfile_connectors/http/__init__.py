"""HTTP requests, and a trigger that polls an HTTP API.

The modules that use httpx are imported at the first request, so that validation does not pay for them.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from workfile_celery.sdk import AS_JSON, SCHEMA_REGION, ActionError, Connector, Context, File, Item, Retry
from workfile_connectors.http.call import Binary, Call, Download, Fields, Form, Reply, objections
from workfile_connectors.http.connection import HttpConnection
from workfile_connectors.http.listing import Listing, Position

http = Connector(
    "http",
    version="1.0.0",
    connection=HttpConnection,
    description="""HTTP requests, and a trigger that polls an HTTP API.

    In `query` and `form`, a list repeats the name and a null leaves it out. A request's `body` is text, bytes
    as `{base64}`, or a [file](files.md), which is streamed with its own type. A `form` goes as multipart if
    the `Content-Type` header says so, or if it holds a file or a part, such as
    `{filename: a.pdf, content: "{{ page.body }}"}`. A part's `content` is text, `{base64}` or a file, or it
    has `base64` itself. Its `content_type` is by default its file's, or follows from its `filename`.

    A reply's `body` is JSON as its value, text as a string, and other bytes as `{base64}`; `schema` gives it
    a type. Text is decoded as browsers decode it. A reply's header names are in lower case.

    A POST that is answered with 302, or any write with 303, has succeeded. Its result is the page that the
    redirect leads to, or the redirect itself if that page cannot be read. Credentials never follow a redirect
    to another host. Cookies follow the redirects of one step, and its `set-cookie` has all that its host set.
    A later step sends them back with `headers: {Cookie: "{{ login.headers['set-cookie'] ?? '' }}"}`.

    | Code | Retryable | Cause |
    |---|---|---|
    | `http.connect` | yes | The request was not sent. |
    | `http.network`, `http.timeout` | yes | The reply to a read was lost. |
    | `http.408`, `http.429` | yes | The server turned the request away, as does a 503 with `Retry-After`. |
    | `http.500`, `http.502`, `http.503`, `http.504` | yes | The server, or a gateway, failed on a read. |
    | `http.404` and so on | no | Another status, with `status`, `headers` and `body` in `details`. |
    | `http.auth` | as its cause | No OAuth2 token was issued. |
    | `http.host` | no | The host is not in `allowed_hosts`, or is link-local. |
    | `http.request`, `http.redirect` | no | Faulty arguments; a redirect that cannot be followed. |
    | `http.body` | no | A body is declared as JSON and is not, or has an unknown compression. |
    | `http.too_large`, `http.listing` | no | A body over the connection's limit; an unreadable listing. |

    A write is [ambiguous](language.md#the-failure-order) if its reply is lost or cannot be read, or has a
    status that does not show that nothing happened: 499, a 503 without `Retry-After`, or any other 5xx except
    501, 505, 510 and 511. So is 302, to a method other than POST, or where it only adds `https`, `www.` or a
    last slash to the URL. A 404 or 410 to a DELETE that is reissued after that is a success.

    No attempt comes sooner than `Retry-After` asks, even beyond the `max` of `retry`. Its seconds are also in
    `details.retry_after`. A reply's `set-cookie` is [sensitive](language.md#sensitive-values).
    """,
)

# One attempt unless a step asks for more; `retry: {attempts: 5}` is then all that it needs to say.
RETRY = Retry(attempts=1, backoff="exponential", initial="1s", max="5m", honor_retry_after=True)


def _perform(ctx: Context, call: Call) -> Reply:
    from workfile_connectors.http.session import Session

    return Session(ctx, call).perform()


def _declare_read(method: str) -> None:
    def read(
        ctx: Context,
        url: str,
        query: Fields | None = None,
        headers: dict[str, str] | None = None,
    ) -> Reply:
        return _perform(ctx, Call(method, url, query or {}, headers or {}))

    read.__doc__ = f"Send a {method} request."
    http.action(name=method.lower(), effect="read", retry=RETRY, check=objections)(read)


def _declare_write(method: str, idempotency: Literal["none", "natural"]) -> None:
    def write(
        ctx: Context,
        url: str,
        query: Fields | None = None,
        headers: dict[str, str] | None = None,
        json: Annotated[Any, AS_JSON] = None,
        form: Form | None = None,
        body: str | Binary | File | None = None,
    ) -> Reply:
        return _perform(ctx, Call(method, url, query or {}, headers or {}, json, form, body))

    write.__doc__ = f"Send a {method} request, with at most one of `json`, `form` and `body`."
    http.action(name=method.lower(), idempotency=idempotency, retry=RETRY, check=objections)(write)


_declare_read("GET")
_declare_read("HEAD")
_declare_write("POST", "none")
_declare_write("PATCH", "none")
_declare_write("PUT", "natural")
_declare_write("DELETE", "natural")


@http.action(idempotency="keyed", idempotency_input="idempotency_key", retry=RETRY, check=objections)
def post_keyed(
    ctx: Context,
    url: str,
    idempotency_key: str,
    query: Fields | None = None,
    headers: dict[str, str] | None = None,
    json: Annotated[Any, AS_JSON] = None,
    form: Form | None = None,
    body: str | Binary | File | None = None,
) -> Reply:
    """POST with an `Idempotency-Key` header, to a server that acts once for each key."""
    if not idempotency_key or idempotency_key != idempotency_key.strip():
        raise ActionError("http.request", "The idempotency key is empty, or starts or ends with white space.")
    call = Call("POST", url, query or {}, headers or {}, json, form, body, idempotency_key)
    return _perform(ctx, call)


def _download(ctx: Context, call: Call, name: str | None, type: str | None) -> Download:
    from workfile_connectors.http.downloads import Saver
    from workfile_connectors.http.session import Session

    return Session(ctx, call, Saver(ctx, name, type)).download()


@http.action(effect="read", retry=RETRY, check=objections)
def download(
    ctx: Context,
    url: str,
    query: Fields | None = None,
    headers: dict[str, str] | None = None,
    name: str | None = None,
    type: str | None = None,
) -> Download:
    """Send a GET request, and stream the reply's body to a [file](files.md).

    - `name`: By default the one in `Content-Disposition`, or else the end of the URL's path.
    - `type`: By default the reply's `Content-Type` or, if that says nothing, the one that goes with the name.
    """
    return _download(ctx, Call("GET", url, query or {}, headers or {}), name, type)


@http.action(retry=RETRY, check=objections)
def post_download(
    ctx: Context,
    url: str,
    query: Fields | None = None,
    headers: dict[str, str] | None = None,
    json: Annotated[Any, AS_JSON] = None,
    form: Form | None = None,
    body: str | Binary | File | None = None,
    name: str | None = None,
    type: str | None = None,
) -> Download:
    """Send a POST request, and stream the reply's body to a file, as `http.download` does.

    The step is ambiguous if the server carried the request out and its file cannot be had.
    """
    return _download(ctx, Call("POST", url, query or {}, headers or {}, json, form, body), name, type)


def _check_poll(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from objections(literals)
    if literals.get("max_pages", 1) < 1:
        yield "max_pages", "max_pages must be at least 1."


@http.poll(binding="item", check=_check_poll)
def poll(
    ctx: Context,
    cursor: Position | None,
    url: str,
    query: Fields | None = None,
    headers: dict[str, str] | None = None,
    items: str | None = None,
    id: str | None = "id",
    next: str | None = None,
    page_param: str | None = None,
    max_pages: int = 100,
    since: str | None = None,
    since_param: str = "since",
    newest_first: bool = False,
) -> tuple[list[Item[Annotated[Any, SCHEMA_REGION]]], Position]:
    """One event for each new item in a JSON listing. `items`, `id`, `next` and `since` are dotted paths.

    Pages may count from 0 or 1. They end at an empty one, a 404, or a repeat of the last. An item without its
    `id` or `since`, or with something that JSON cannot hold, becomes a dead letter. A first poll fails if it
    finds several items and none has them.

    - `items`: Where the list is. By default it is the whole body.
    - `id`: What tells items apart. With null, the whole item does.
    - `next`: Where the next page's URL is, or with `page_param` its token. By default, the `Link` header.
    - `page_param`: The query parameter for that token, or without `next` for the page's number.
    - `max_pages`: A longer listing fails the poll.
    - `since`: A member of each item. The greatest value so far is sent as the parameter `since_param`.
    - `newest_first`: The listing is in that order, so events go in the reverse.
    - `schema`: The type of one item.
    """
    from workfile_connectors.http.poll import read_listing

    call = Call("GET", url, query or {}, headers or {})
    listing = Listing(items, id, next, page_param, max_pages, since, since_param, newest_first)
    return read_listing(ctx, call, listing, cursor)
