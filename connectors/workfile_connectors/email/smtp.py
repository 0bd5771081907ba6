"""One SMTP session. Until the message's last line is sent, every failure is definite."""

import re
import smtplib
import socket
import ssl
from contextlib import suppress
from typing import Any

from workfile_celery.sdk import ActionError, Context, UnknownOutcome, ascii_host
from workfile_connectors.email import login
from workfile_connectors.email.connection import FULL_NAME, EmailConnection
from workfile_connectors.email.mime import Composed
from workfile_connectors.streams import without_effect

_GOODBYE_S = 1.0


class _LoginRefused(ActionError):
    """The server did not take the credentials."""


def deliver(ctx: Context, sender: str, recipients: list[str], message: Composed) -> None:
    connection: EmailConnection = ctx.connection
    if connection.oauth2 is None:
        _session(connection, connection.password, sender, recipients, message)
        return
    from workfile_connectors.http import auth, oauth

    # A token may have been revoked before its time, so a refused one is replaced once.
    for is_last in (False, True):
        token = auth.client_token(ctx, connection.as_http(), connection.oauth2, "email.auth")
        try:
            _session(connection, token, sender, recipients, message)
            return
        except _LoginRefused as refusal:
            if refusal.retryable:
                raise
            oauth.forget_token(connection.oauth2)
            if is_last:
                raise


def _session(
    connection: EmailConnection, secret: str | None, sender: str, recipients: list[str], message: Composed
) -> None:
    """Send the message. `secret` is the password or the access token."""
    server = None
    try:
        try:
            server = _open(connection)
            _introduce(server, connection)
            if connection.username is not None and secret is not None:
                _log_in(server, connection, connection.username, secret)
            _offer(server, sender, recipients, message.size_bytes)
            # SMTP ends a message at a line with one dot, and takes one dot from the start of any other.
            with without_effect():
                for chunk in message.chunks():
                    server.send(re.sub(rb"(?m)^\.", b"..", chunk))
        except (OSError, UnicodeError) as error:
            raise _failure(connection, error) from None
        _finish(server, connection)
    finally:
        if server:
            server.close()


def _open(connection: EmailConnection) -> smtplib.SMTP:
    # Without a name, smtplib looks one up in the DNS, with no timeout. The real one needs the socket.
    options: dict[str, Any] = {"local_hostname": "localhost", "timeout": connection.timeout.total_seconds()}
    if connection.security == "tls":
        return smtplib.SMTP_SSL(*connection.address, context=ssl.create_default_context(), **options)
    return smtplib.SMTP(*connection.address, **options)


def _own_name(server: smtplib.SMTP) -> str:
    """Return the machine's full name, or else its address: strict servers refuse a bare name."""
    name = socket.gethostname()
    if FULL_NAME.fullmatch(name) and not name.lower().endswith((".local", ".localdomain")):
        return name
    assert server.sock is not None
    address = server.sock.getsockname()[0].partition("%")[0]
    return f"[IPv6:{address}]" if ":" in address else f"[{address}]"


def _introduce(server: smtplib.SMTP, connection: EmailConnection) -> None:
    server.local_hostname = ascii_host(connection.ehlo_name) if connection.ehlo_name else _own_name(server)
    server.ehlo_or_helo_if_needed()
    if connection.security == "starttls":
        if not server.has_extn("starttls"):
            raise ActionError(
                "email.tls", f"{connection.host} does not offer STARTTLS. Check `port` and `security`."
            )
        server.starttls(context=ssl.create_default_context())
        server.ehlo_or_helo_if_needed()


def _log_in(server: smtplib.SMTP, connection: EmailConnection, username: str, secret: str) -> None:
    log_in, kind = (
        (login.with_token, "access token") if connection.oauth2 else (login.with_password, "password")
    )
    try:
        log_in(server, connection.host, username, secret)
    except smtplib.SMTPAuthenticationError as error:
        # The server's own text may quote the credentials.
        refusal = _refusal("email.auth", f"the username and {kind}", error.smtp_code, b"")
        raise _LoginRefused(
            refusal.code, refusal.message, refusal.retryable, details=refusal.details
        ) from None


def _offer(server: smtplib.SMTP, sender: str, recipients: list[str], size_bytes: int) -> None:
    code, reply = server.mail(sender, [f"SIZE={size_bytes}"] if server.has_extn("size") else [])
    if code != 250:
        kind = {530: "email.auth", 552: "email.too_large"}.get(code, "email.sender")
        raise _refusal(kind, "to start the message", code, reply)
    for recipient in recipients:
        code, reply = server.rcpt(recipient)
        if code not in (250, 251):
            # Sending to the others would leave a failure that can be neither retried nor ignored.
            raise _refusal("email.recipient", f"the recipient {recipient}", code, reply, recipient)
    code, reply = server.docmd("DATA")
    if code != 354:
        raise _refusal("email.rejected", "the message", code, reply)


def _finish(server: smtplib.SMTP, connection: EmailConnection) -> None:
    code, reply = 0, b""
    with suppress(OSError):
        server.send(b".\r\n")
        code, reply = server.getreply()
    if 400 <= code < 600:
        raise _refusal("email.too_large" if code == 552 else "email.rejected", "the message", code, reply)
    if not 200 <= code < 300:
        raise UnknownOutcome(
            f"The reply from {connection.host} was lost. The message may have been accepted."
        )
    with suppress(OSError):
        if server.sock:
            server.sock.settimeout(_GOODBYE_S)
        server.quit()


def _refusal(
    kind: str, what: str, code: int, reply: bytes | str, recipient: str | None = None
) -> ActionError:
    text = " ".join((reply.decode(errors="replace") if isinstance(reply, bytes) else reply).split())[:1000]
    message = f"The server refused {what}: {code} {text}".rstrip(" .") + "."
    return ActionError(
        kind, message, 400 <= code < 500, details={"status": code, "reply": text, "recipient": recipient}
    )


def _failure(connection: EmailConnection, error: Exception) -> ActionError:
    place = "{}:{}".format(*connection.address)
    if isinstance(error, ssl.SSLCertVerificationError):
        return ActionError("email.tls", f"The certificate of {place} is not trusted: {error.verify_message}.")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return ActionError(
            "email.tls", f"TLS with {place} failed ({error.reason}). Check `port` and `security`."
        )
    if isinstance(error, smtplib.SMTPResponseException):
        return _refusal("email.connect", "the session", error.smtp_code, error.smtp_error)
    return ActionError("email.connect", f"Nothing was sent to {place}: {error}.", isinstance(error, OSError))
