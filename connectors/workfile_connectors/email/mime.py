"""A letter as the bytes of a message.

`EmailMessage` is not used: it decodes any encoded word in a value that it is given, line breaks included.
"""

import base64
import hashlib
import mimetypes
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from email import encoders, policy
from email.header import Header
from email.message import Message
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import format_datetime, formataddr

from workfile_celery.sdk import ActionError, Context, File
from workfile_connectors import streams
from workfile_connectors.email.arguments import CONTROLS, MEDIA_TYPE, Attachment, Letter, Mailbox

# A line may have 998 bytes, and only an encoded word can be split where there is no space.
_NEEDS_ENCODING = re.compile(r"[^ -~]|=\?|\S{900}")
_LONGEST_FILENAME = 80
# Base64 writes so many bytes on each line.
_LINE_BYTES = 57


@dataclass(frozen=True, repr=False)
class Composed:
    """A message. Each file in it starts a line, and is read as the message is sent."""

    ctx: Context
    pieces: streams.Pieces

    @property
    def size_bytes(self) -> int:
        return sum(_encoded_size(p.size) if isinstance(p, File) else len(p) for p in self.pieces)

    def chunks(self) -> Iterator[bytes]:
        """Yield the message in runs of whole lines."""
        for piece in self.pieces:
            if isinstance(piece, File):
                for chunk in streams.chunks_of(self.ctx, piece, _LINE_BYTES * 4096):
                    yield base64.encodebytes(chunk).replace(b"\n", b"\r\n")
            else:
                yield piece


def _encoded_size(size_bytes: int) -> int:
    return 4 * -(-size_bytes // 3) + 2 * -(-size_bytes // _LINE_BYTES)


def message_id(ctx: Context, letter: Letter) -> str:
    """The same on each attempt, so that a receiver can tell a repeat."""
    digest = hashlib.sha256(f"{ctx.run_id}\0{ctx.step}".encode()).hexdigest()[:32]
    return f"<{digest}@{letter.sender.address.rpartition('@')[2]}>"


def compose(ctx: Context, letter: Letter) -> Composed:
    attachments = [Attachment(a.name, a) if isinstance(a, File) else a for a in letter.attachments]
    # It stands in the place of each file's content.
    mark = secrets.token_hex(16)
    bodies: list[Message] = [
        MIMEText(re.sub(r"\r\n|\r|\n", "\r\n", text), kind, "utf-8")
        for text, kind in ((letter.text, "plain"), (letter.html, "html"))
        if text is not None
    ]
    message = bodies[0] if len(bodies) == 1 else MIMEMultipart("alternative", _subparts=bodies)
    if attachments:
        message = MIMEMultipart("mixed", _subparts=[message, *(_attached(a, mark) for a in attachments)])
    people = {"From": [letter.sender], "To": letter.to, "Cc": letter.cc, "Reply-To": letter.reply_to}
    for name, mailboxes in people.items():
        if mailboxes:
            message[name] = ", ".join(map(_mailbox, mailboxes))
    own = {
        "Subject": letter.subject,
        "Date": format_datetime(ctx.now()),
        "Message-ID": message_id(ctx, letter),
    }
    for name, value in (own | dict(letter.headers)).items():
        text = CONTROLS.sub(" ", value).strip()
        message[name] = (
            Header(text, "utf-8", header_name=name).encode() if _NEEDS_ENCODING.search(text) else text
        )
    whole = message.as_bytes(policy=policy.compat32.clone(linesep="\r\n")).removesuffix(b"\r\n") + b"\r\n"
    first, *rest = whole.split(mark.encode())
    files = [each.content for each in attachments if isinstance(each.content, File)]
    pieces: list[bytes | File] = [first]
    for file, following in zip(files, rest, strict=True):
        pieces += [file, following]
    return Composed(ctx, pieces)


def _mailbox(mailbox: Mailbox) -> str:
    if _NEEDS_ENCODING.search(mailbox.name):
        return f"{Header(mailbox.name, 'utf-8').encode()} <{mailbox.address}>"
    return formataddr((mailbox.name, mailbox.address))


def _attached(attachment: Attachment, mark: str) -> Message:
    # The end is kept, for its extension.
    filename = re.sub(r"[/\\]", "_", CONTROLS.sub(" ", attachment.filename))[-_LONGEST_FILENAME:]
    guessed, packing = mimetypes.guess_type(f"/{filename}")
    if isinstance(attachment.content, File) and MEDIA_TYPE.fullmatch(attachment.content.type):
        guessed, packing = attachment.content.type, None
    media_type = attachment.content_type or (guessed if not packing else None) or "application/octet-stream"
    if media_type.lower().startswith("message/"):
        media_type = "application/octet-stream"  # Such a part may not be base64.
    part = MIMEBase(*media_type.split("/"))
    if isinstance(attachment.content, File):
        part.set_payload(mark)
        part["Content-Transfer-Encoding"] = "base64"
    else:
        _fill(part, attachment.content, filename, is_base64=attachment.base64)
    is_plain = re.fullmatch(r"[A-Za-z0-9 ._-]+", filename)
    part.add_header(
        "Content-Disposition", "attachment", filename=filename if is_plain else ("utf-8", "", filename)
    )
    return part


def _fill(part: Message, content: str, filename: str, *, is_base64: bool) -> None:
    try:
        if is_base64:
            part.set_payload(base64.b64decode("".join(content.split()), validate=True))
        else:
            part.set_param("charset", "utf-8")
            part.set_payload(content.encode())
    except ValueError:
        message = f"The content of the attachment {filename} is not base64."
        raise ActionError("email.request", message) from None
    encoders.encode_base64(part)
