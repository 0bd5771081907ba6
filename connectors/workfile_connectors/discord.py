"""Messages to Discord, through a webhook."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from workfile_celery.sdk import SENSITIVE, ActionError, Connector, Context, Numeral
from workfile_connectors.http.call import Fields
from workfile_connectors.service import RETRY, ServiceConnection, characters, failures

_MOST_CHARACTERS = 2_000
_ID = re.compile(r"[0-9]{1,20}")
# A backslash would break a URL, so one is matched whole and left as it is.
_MARKUP = re.compile(r"(?P<url>https?://[^\s<>\[\]()*`|\\]+)|[\\*_~`|<>\[\]#]|^-", re.MULTILINE)


@dataclass(frozen=True, kw_only=True, repr=False)
class DiscordConnection(ServiceConnection):
    """- `webhook_url`: That of the channel's webhook."""

    webhook_url: Annotated[str, SENSITIVE]

    def __post_init__(self) -> None:
        self.check(webhook_url=self.webhook_url)


discord = Connector(
    "discord",
    version="1.0.0",
    connection=DiscordConnection,
    description="Messages to Discord." + failures("discord"),
)


class Posted(TypedDict):
    id: str | None
    channel_id: str | None


@discord.action(retry=RETRY)
def send(
    ctx: Context,
    text: str,
    username: str | None = None,
    thread_id: str | None = None,
    mention_users: list[str] | None = None,
    mention_roles: list[str] | None = None,
    markdown: bool = False,
) -> Posted:
    """Post a message. The ids are null if Discord accepted it and the rest of the reply was lost.

    - `text`: At most 2,000 characters, with its escapes and the mentions. A mention in it notifies nobody.
    - `username`: In place of the webhook's own name.
    - `mention_users`: The ids of users to notify.
    - `mention_roles`: The ids of roles to notify.
    - `markdown`: Let Discord format `text`, links included.
    """
    users, roles = mention_users or [], mention_roles or []
    if not all(map(_ID.fullmatch, [*users, *roles, *([] if thread_id is None else [thread_id])])):
        raise ActionError("discord.request", "The id of a user, a role or a thread is a string of digits.")
    shown = text if markdown else _MARKUP.sub(lambda found: found["url"] or f"\\{found[0]}", text)
    content = " ".join([*(f"<@{user}>" for user in users), *(f"<@&{role}>" for role in roles), shown])
    if not text.strip() or characters(content) > _MOST_CHARACTERS:
        message = f"`text` is empty, or with its escapes and mentions is over {_MOST_CHARACTERS} characters."
        raise ActionError("discord.request", message)
    body = {
        "content": content,
        "username": username,
        "allowed_mentions": {"parse": [], "users": users, "roles": roles},
    }
    return post(ctx, body, thread_id)


def post(ctx: Context, body: dict[str, Any], thread_id: str | None = None) -> Posted:
    from workfile_connectors.service_post import Post, explained, perform, stated

    # Without `wait`, Discord reports no failure to save the message.
    query: Fields = {"wait": True, "thread_id": thread_id} if thread_id else {"wait": True}
    try:
        reply = perform(ctx, Post("discord", ctx.connection.webhook_url, body, query=query)).body
    except ActionError as error:
        # The body has the wait with its fraction, where the header rounds it.
        if error.retryable and type(wait_s := stated(error, "retry_after")) in (int, Numeral):
            raise ActionError(error.code, error.message, True, wait_s, error.details) from None
        raise explained(error, stated(error, "message")) from None
    reply = reply if isinstance(reply, dict) else {}
    return {"id": reply.get("id"), "channel_id": reply.get("channel_id")}
