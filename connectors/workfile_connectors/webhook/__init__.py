"""Signed webhooks. The HTTP server calls `verify`, `request_of`, `is_wanted` and `id_at`, in that order."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, TypedDict

from workfile_celery.sdk import Connector
from workfile_connectors.webhook.connection import WebhookConnection
from workfile_connectors.webhook.request import Request, id_at, is_wanted, request_of
from workfile_connectors.webhook.signatures import Delivery, verify

__all__ = ["Delivery", "WebhookConnection", "id_at", "is_wanted", "request_of", "verify", "webhook"]

webhook = Connector(
    "webhook",
    version="1.0.0",
    connection=WebhookConnection,
    description="""Requests that GitHub, Stripe, Slack or a sender of Standard Webhooks has signed.

    The signature is checked over the body's raw bytes. It does not cover the query or other headers.

    | Scheme | A delivery's id |
    |---|---|
    | `github` | The header `X-GitHub-Delivery`. |
    | `stripe` | The event's `id`. |
    | `slack` | The `event_id`. |
    | `standard` | The header `webhook-id`. |

    A delivery without one is known by the hash of its body. GitHub signs neither its id nor a time, so to
    stop a captured request from being replayed, set `id` to a path in the body.

    | Code | Cause |
    |---|---|
    | `webhook.signature` | The signature is missing or wrong. |
    | `webhook.timestamp` | The signed time is outside the connection's `tolerance`. |
    | `webhook.id` | There is no string or int at `id`. |
    """,
)

_PATH = re.compile(r"body(\.[^.]+)*|(headers|query)\..+")


class Received(TypedDict):
    """One event for each delivery. `body` is JSON, the fields of a form, or else text.

    Header names are in lower case. Headers and query parameters that are named as credentials are left out.

    - `id`: The payload path that identifies a delivery, such as `body.id`, in place of the scheme's id.
    - `only`: Payload paths, each with the value or values allowed, as in `{body.type: [invoice.paid]}`.
      It is tested before `schema`, and a miss is `suppressed`.
    - `schema`: The type of `body`.
    """

    id: NotRequired[str]
    only: NotRequired[dict[str, Any]]


def _check_paths(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    paths = [("only", path) for path in literals.get("only", ())] + [("id", literals.get("id", "body"))]
    for name, path in paths:
        if not _PATH.fullmatch(path):
            yield (
                name,
                f"{path!r} is not a payload path, such as body.id, headers.x-event or query.key.",
            )
    for path, allowed in literals.get("only", {}).items():
        if allowed == []:
            yield "only", f"With no value allowed at {path}, the trigger never fires."


webhook.trigger(
    "received", kind="webhook", config=Received, payload=Request, binding="request", check=_check_paths
)
