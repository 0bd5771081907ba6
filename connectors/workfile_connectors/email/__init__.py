"""Email over SMTP. The modules that send are imported at first use, so validation does not pay for them."""

from typing import TypedDict

from workfile_celery.sdk import ActionError, Connector, Context, File, Retry
from workfile_connectors import streams
from workfile_connectors.email.arguments import Attachment, Letter, Mailbox, listed, mailbox, objections
from workfile_connectors.email.connection import EmailConnection

email = Connector(
    "email",
    version="1.0.0",
    connection=EmailConnection,
    description="""Email over SMTP.

    | Code | Cause |
    |---|---|
    | `email.connect` | There was no session, or it broke before the message was complete. |
    | `email.tls`, `email.auth` | TLS cannot be set up; the login failed or is required. |
    | `email.sender`, `email.recipient` | The server refused that address. |
    | `email.rejected`, `email.too_large` | The server refused the message; it is over a size limit. |
    | `email.request` | Faulty arguments. |

    A broken connection and a 4xx reply are retryable. `details` has the server's `status` and `reply`. A lost
    reply to the complete message is ambiguous.
    """,
)


class Sent(TypedDict):
    message_id: str


@email.action(retry=Retry(attempts=3, backoff="exponential", initial="5s", max="5m"), check=objections)
def send(
    ctx: Context,
    to: str | list[str],
    subject: str,
    text: str | None = None,
    html: str | None = None,
    cc: str | list[str] | None = None,
    bcc: str | list[str] | None = None,
    reply_to: str | list[str] | None = None,
    from_: str | None = None,
    attachments: list[Attachment | File] | None = None,
    headers: dict[str, str] | None = None,
) -> Sent:
    """Hand one message to the server. If it refuses any recipient, the message goes to none.

    - `to`: Each string is one mailbox: `a@example.com` or `Name <a@example.com>`, with ASCII before the `@`.
    - `subject`: Line breaks become spaces.
    - `html`: Sent as given. To put data in it, use `wf.render` with `escape: html`.
    - `attachments`: Each is a [file](files.md), or a map whose `content` is a file, text, or with `base64`
      the bytes. `content_type` is by default the file's, or follows from `filename`.
    - `headers`: Further headers, such as `List-Unsubscribe`.
    """
    from workfile_connectors.email import mime, smtp

    connection: EmailConnection = ctx.connection
    if (sender := connection.sender if from_ is None else from_) is None:
        raise ActionError("email.request", "Give `from`, or set the connection's `sender`.")
    people = {"from": sender, "to": to, "cc": cc, "bcc": bcc, "reply_to": reply_to}
    for _, problem in objections(people | {"attachments": attachments, "headers": headers}):
        raise ActionError("email.request", problem)
    letter = Letter(
        sender=mailbox(sender),
        to=_mailboxes(to),
        cc=_mailboxes(cc),
        bcc=_mailboxes(bcc),
        reply_to=_mailboxes(reply_to),
        subject=subject,
        text=text,
        html=html,
        attachments=attachments or [],
        headers=headers or {},
    )
    if not letter.recipients or (text is None and html is None):
        raise ActionError("email.request", "A message needs a recipient, and `text` or `html`.")
    message = mime.compose(ctx, letter)
    if message.size_bytes > connection.max_message_bytes:
        limit = f"{connection.max_message_bytes} bytes (the connection's max_message_bytes)"
        raise ActionError("email.too_large", f"The message is larger than {limit}.")
    streams.check_readable(ctx, message.pieces)
    smtp.deliver(ctx, letter.sender.address, letter.recipients, message)
    return {"message_id": mime.message_id(ctx, letter)}


def _mailboxes(given: str | list[str] | None) -> list[Mailbox]:
    return [mailbox(text) for text in listed(given)]
