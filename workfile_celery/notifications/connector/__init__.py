"""The `notify` connector. It is part of the platform: it reads Redis, and sends through other connectors.

What does the work is imported at first use, so that validation does not pay for it.
"""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Any

from workfile_celery.notifications.connector.shapes import (
    Attachment,
    Channel,
    Gathered,
    Message,
    Routes,
    Sent,
    Stored,
)
from workfile_celery.sdk import AS_JSON, Connector, Context, Retry
from workfile_celery.sdk.plain import to_plain

notify = Connector(
    "notify",
    version="1.0.0",
    connection=Routes,
    description="""Notifications on seven channels, with stored templates, opt-outs and quiet hours.

    See [Notification workflows](notifications.md). A channel fails with its own connector's codes, such as
    `email.recipient`.

    | Code | Cause |
    |---|---|
    | `notification.template` | The template has no body for the channel, or cannot be rendered. |
    | `notification.category` | There is no such category. |
    | `notification.recipient` | The recipient lacks what the channel needs. |
    | `notification.request` | Other faulty arguments. |
    | `deployment.connection` | The channel has no usable connection. |
    | `digest_soft_cap_exceeded` | 10,000 items of the step are waiting already. |
    """,
)

_RETRY = Retry(attempts=5, backoff="exponential", initial="5s", max="5m", honor_retry_after=True)


@notify.action(retry=_RETRY)
def send(
    ctx: Context,
    channel: Channel,
    recipient: Annotated[dict[str, Any], AS_JSON],
    template_key: str | None = None,
    data: dict[str, Any] | None = None,
    category: str | None = None,
    respect_preferences: bool = True,
    subject: str | None = None,
    html_body: str | None = None,
    text_body: str | None = None,
    action_url: str | None = None,
    attachments: list[Attachment] | None = None,
) -> Sent:
    """Send one notification. An opt-out makes its status `suppressed`; quiet hours make the step wait.

    - `recipient`: `external_user_id`, whose preferences apply, and what the channel needs, such as `address`.
    - `data`: For the template.
    - `category`: What the recipient can opt out of. A critical one ignores opt-outs and quiet hours.
    - `subject`: With `html_body` and `text_body`, sent as written when there is no `template_key`.
    - `attachments`: For email.
    """
    from workfile_celery.notifications.connector import sending
    from workfile_celery.notifications.model import Content

    message = Message(channel, recipient, template_key, to_plain(data or {}), category, respect_preferences)
    written = Content(subject, html_body, text_body)
    return sending.send(ctx, message, written, action_url, attachments or [])


@notify.action(effect="read", retry=_RETRY)
def status(ctx: Context, id: str | None = None) -> Stored:
    """What has become of a notification by now. All is null if there is none, or it has been removed.

    - `id`: From `notify.send`. In the `reconcile` of a send, it can be left out.
    """
    from workfile_celery.notifications.connector import sending

    return sending.look_up(ctx, id)


def _check_digest(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from workfile_celery.notifications.connector.closing import objections

    return objections(literals)


@notify.action(idempotency="natural", retry=_RETRY, check=_check_digest)
def digest(
    ctx: Context,
    channel: Channel,
    recipient: Annotated[dict[str, Any], AS_JSON],
    template_key: str,
    group: Annotated[Any, AS_JSON],
    data: dict[str, Any] | None = None,
    category: str | None = None,
    respect_preferences: bool = True,
    window: timedelta | None = None,
    at: str | None = None,
    timezone: str | None = None,
    max_items: int | None = None,
) -> Gathered:
    """Add `data` to a digest, which is sent later as one notification. The step does not wait for that.

    - `group`: A string or a number. The items of one step that have the same one share a digest.
    - `window`: Send once no item has come for this long.
    - `at`: Instead of `window`, send at this time of day, HH:MM, in `timezone`.
    - `max_items`: Send as soon as there are so many.
    """
    from workfile_celery.notifications.connector import closing, digests

    message = Message(channel, recipient, template_key, to_plain(data or {}), category, respect_preferences)
    return digests.add(ctx, message, group, closing.Closing(window, at, timezone, max_items))
