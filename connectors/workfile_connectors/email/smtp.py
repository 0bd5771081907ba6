"""One SMTP session. Until the message's last line is sent, every failure is definite."""

import base64
import re
import smtplib
import socket
import ssl
from contextlib import suppress
from typing import Any

from workfile_celery.sdk import ActionError, UnknownOutcome
from workfile_connectors.email.connection import EmailConnection

_GOODBYE_S = 1.0


def deliver(connection: EmailConnection, sender: str, recipients: list[str], message: bytes) -> None:
    server = None
    try:
        try:
            server = _open(connection)
            _introduce(server, connection)
            _offer(server, sender, recipients, len(message))
            # SMTP ends a message at a line with one dot, and takes one dot from the start of any other.
            server.send(re.sub(rb"(?m)^\.", b"..", message.removesuffix(b"\r\n")) + b"\r\n")
        except (OSError, UnicodeError) as error:
            raise _failure(connection, error) from None
        _finish(server, connection)
    finally:
        if server:
            server.close()


def _open(connection: EmailConnection) -> smtplib.SMTP:
    # The default name is looked up in the DNS, with no timeout.
    options: dict[str, Any] = {
        "local_hostname": socket.gethostname(),
        "timeout": connection.timeout.total_seconds(),
    }
    if connection.security == "tls":
        return smtplib.SMTP_SSL(*connection.address, context=ssl.create_default_context(), **options)
    return smtplib.SMTP(*connection.address, **options)


def _introduce(server: smtplib.SMTP, connection: EmailConnection) -> None:
    server.ehlo_or_helo_if_needed()
    if connection.security == "starttls":
        if not server.has_extn("starttls"):
            raise ActionError(
                "email.tls", f"{connection.host} does not offer STARTTLS. Check `port` and `security`."
            )
        server.starttls(context=ssl.create_default_context())
        server.ehlo_or_helo_if_needed()
    if connection.username is None or connection.password is None:
        return
    try:
        if (connection.username + connection.password).isascii():
            server.login(connection.username, connection.password)
        else:  # smtplib encodes credentials as ASCII, where PLAIN has UTF-8.
            plain = base64.b64encode(f"\0{connection.username}\0{connection.password}".encode()).decode()
            if (code := server.docmd("AUTH", f"PLAIN {plain}")[0]) != 235:
                raise smtplib.SMTPAuthenticationError(code, b"")
    except smtplib.SMTPAuthenticationError as error:
        # The server's own text may quote the credentials.
        raise _refusal("email.auth", "the username and password", error.smtp_code, b"") from None
    except smtplib.SMTPException as error:
        if isinstance(error, smtplib.SMTPServerDisconnected | smtplib.SMTPResponseException):
            raise
        raise ActionError(
            "email.auth", f"{connection.host} offers no way to log in with a password."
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
