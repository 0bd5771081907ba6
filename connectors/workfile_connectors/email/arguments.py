"""What a step asks to send, and the faults in it that need no server to find."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workfile_celery.sdk import File, ascii_host

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ADDRESS = re.compile(rf"(?P<local>{_ATOM}(?:\.{_ATOM})*)@(?P<domain>[^\s@<>,;]+)")
_DOMAIN = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_HEADER_NAME = re.compile(r"[A-Za-z0-9-]{1,76}")
_OWN_HEADERS = re.compile(
    r"(?i)from|sender|to|cc|bcc|reply-to|subject|date|message-id|mime-version|(content|resent)-.*"
)
MEDIA_TYPE = re.compile(r"(?!multipart/)[A-Za-z0-9.+_-]+/[A-Za-z0-9.+_-]+", re.IGNORECASE)
_LONGEST_ADDRESS = 254
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


@dataclass(frozen=True)
class Mailbox:
    name: str
    address: str


@dataclass(frozen=True, repr=False)
class Attachment:
    filename: str
    content: str | File
    base64: bool = False
    content_type: str | None = None


@dataclass(frozen=True, repr=False)
class Letter:
    sender: Mailbox
    to: list[Mailbox]
    cc: list[Mailbox]
    bcc: list[Mailbox]
    reply_to: list[Mailbox]
    subject: str
    text: str | None
    html: str | None
    attachments: list[Attachment | File]
    headers: Mapping[str, str]

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(mailbox.address for mailbox in (*self.to, *self.cc, *self.bcc)))


def mailbox(text: str) -> Mailbox:
    """`address` or `Name <address>`. Nothing in the name can add another address."""
    name, address = "", text.strip()
    if address.endswith(">") and "<" in address:
        name, _, address = address[:-1].rpartition("<")
    found = _ADDRESS.fullmatch(address) if len(address) <= _LONGEST_ADDRESS else None
    # Some servers decode an encoded word even in an address.
    if found is None or "=?" in address or re.search(r"@[^\s<>]*>?\s*[,;]", name):
        raise ValueError("is not one address, written as a@example.com or Name <a@example.com>")
    try:
        domain = ascii_host(found["domain"])
    except UnicodeError:
        domain = ""
    if not _DOMAIN.fullmatch(domain):
        raise ValueError("has a domain that is not valid")
    name = CONTROLS.sub(" ", name).strip()
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    return Mailbox(name, f"{found['local']}@{domain}")


def listed(given: str | list[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else given or []


def objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """For literals at validation, and for all arguments at run time. No value is quoted."""
    for field in ("from", "to", "cc", "bcc", "reply_to"):
        for number, text in enumerate(listed(arguments.get(field)), 1):
            try:
                mailbox(text)
            except ValueError as problem:
                yield field, f"Item {number} of `{field}` {problem}."
    for name, value in (arguments.get("headers") or {}).items():
        if not _HEADER_NAME.fullmatch(name):
            yield "headers", "A header's name is letters, digits and hyphens."
        elif _OWN_HEADERS.fullmatch(name):
            yield "headers", f"The header {name} is set from the other arguments, and cannot be given."
        elif CONTROLS.search(value):
            yield "headers", f"The header {name} holds a line break or another control character."
    for attachment in arguments.get("attachments") or ():
        given = None if isinstance(attachment, File) else attachment.content_type
        if given is not None and not MEDIA_TYPE.fullmatch(given):
            yield "attachments", "A content_type is written as application/pdf, and is not multipart."
