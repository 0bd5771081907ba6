"""Messages to Slack, by `chat.postMessage` or an incoming webhook."""

import html
import re
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from workfile_celery.sdk import AS_JSON, SENSITIVE, ActionError, Connector, Context, UnknownOutcome
from workfile_connectors.outcomes import failure_of, judged_as
from workfile_connectors.service import RETRY, ServiceConnection, characters, failures

_MOST_CHARACTERS = 40_000
_ERROR_NAME = re.compile(r"[a-z0-9_]{1,64}")
# The statuses for which the API has a name instead. Any other name is a refusal of the request.
_STATUSES = {
    "ratelimited": 429,
    "rate_limited": 429,
    "service_unavailable": 503,
    "fatal_error": 500,
    "internal_error": 500,
}
_MENTIONS = {"[UW][A-Z0-9]+": "<@{}>", "S[A-Z0-9]+": "<!subteam^{}>", "here|channel|everyone": "<!{}>"}


@dataclass(frozen=True, kw_only=True, repr=False)
class SlackConnection(ServiceConnection):
    """It has either `token` or `webhook_url`.

    - `token`: A bot token with `chat:write`.
    - `webhook_url`: An incoming webhook, which has its own channel.
    - `channel`: The default for steps.
    """

    token: Annotated[str, SENSITIVE] | None = None
    webhook_url: Annotated[str, SENSITIVE] | None = None
    channel: str | None = None
    base_url: str = "https://slack.com/api"

    def __post_init__(self) -> None:
        if (self.token is None) == (self.webhook_url is None):
            raise ValueError("it needs either token or webhook_url.")
        self.check(webhook_url=self.webhook_url, base_url=self.base_url)


slack = Connector(
    "slack",
    version="1.0.0",
    connection=SlackConnection,
    description="""Messages to Slack.

    A refusal that Slack names has that name for its code, as in `slack.channel_not_found`. Its
    `internal_error` and `fatal_error` count as 500, and `service_unavailable` as 503."""
    + failures("slack"),
)


class Posted(TypedDict):
    channel: str | None
    ts: str | None


@slack.action(retry=RETRY)
def send(
    ctx: Context,
    text: str,
    channel: str | None = None,
    thread_ts: str | None = None,
    mentions: list[str] | None = None,
    markdown: bool = False,
    blocks: Annotated[list[Any] | None, AS_JSON] = None,
) -> Posted:
    """Post a message. A webhook gives null for `channel` and `ts`.

    - `text`: At most 40,000 characters. It cannot mention anyone, or hide a link behind other words.
    - `thread_ts`: The `ts` of the message to reply to.
    - `mentions`: Whom to notify: ids of users or user groups, `here`, `channel` or `everyone`.
    - `markdown`: Let Slack format `*bold*` and the like. A message with `mentions` is always formatted.
    - `blocks`: Block Kit. Its `mrkdwn` texts are escaped as `text` is, and `text` is then the notification.
    """
    if not text.strip() or characters(_escaped(text)) > _MOST_CHARACTERS:
        raise ActionError("slack.request", f"`text` needs from 1 to {_MOST_CHARACTERS} characters.")
    called = " ".join(map(_mention, mentions or ()))
    heading = [{"type": "section", "text": {"type": "mrkdwn", "text": called}}] if called else []
    fields = {
        "text": f"{called} {_escaped(text)}" if called else _escaped(text),
        "thread_ts": thread_ts,
        "blocks": heading + _inert(blocks) if blocks else None,
        "mrkdwn": markdown or bool(called),
    }
    return post(ctx, channel, fields)


def post(ctx: Context, channel: str | None, fields: dict[str, Any]) -> Posted:
    """`fields` go as they are, so the caller has escaped them."""
    from workfile_connectors.service_post import Post, explained, perform, stated

    connection: SlackConnection = ctx.connection
    if connection.webhook_url and channel:
        raise ActionError("slack.request", "A webhook has its own channel. To choose one, use a token.")
    if connection.token and not (channel := connection.channel if channel is None else channel):
        raise ActionError("slack.request", "Give `channel`, here or on the connection.")
    body = {"channel": channel, **fields, "parse": "none", "link_names": False, "unfurl_links": False}
    url = connection.webhook_url or f"{connection.base_url.rstrip('/')}/chat.postMessage"
    token = (connection.token or "").strip()
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        accepted = perform(ctx, Post("slack", url, body, headers=headers, secrets=[token]))
    except ActionError as error:
        # A webhook's refusal is the bare name.
        if not error.retryable and isinstance(name := stated(error), str) and _ERROR_NAME.fullmatch(name):
            raise explained(error, name, code=f"slack.{name}") from None
        raise
    return (
        {"channel": None, "ts": None}
        if connection.webhook_url
        else _posted(accepted.body, accepted.retry_after_s)
    )


def _posted(reply: Any, retry_after_s: float | None) -> Posted:
    """The API answers 200 to most refusals."""
    reply = reply if isinstance(reply, dict) else {}
    if reply.get("ok") is True:
        return {"channel": reply.get("channel"), "ts": reply.get("ts")}
    name = str(reply.get("error", ""))
    if not _ERROR_NAME.fullmatch(name):
        raise UnknownOutcome("Slack's reply cannot be read. The message may have been sent.")
    with judged_as(writes=True, subject="The message"):
        message, details = f"Slack answered {name}.", {"status": 200, "body": reply}
        raise failure_of(_STATUSES.get(name, 400), f"slack.{name}", message, retry_after_s, details)


def _mention(target: str) -> str:
    for pattern, form in _MENTIONS.items():
        if re.fullmatch(pattern, target):
            return form.format(target)
    raise ActionError("slack.request", "A mention is an id such as U024BE7LH, or here, channel or everyone.")


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _inert(value: Any) -> Any:
    if isinstance(value, list):
        return [_inert(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") in ("mrkdwn", "markdown") and isinstance(value.get("text"), str):
        # Without `verbatim`, Slack makes a mention of a bare @here.
        return (
            value
            | {"text": _escaped(value["text"])}
            | ({"verbatim": True} if value["type"] == "mrkdwn" else {})
        )
    return {name: _inert(member) for name, member in value.items()}
