"""Checking that a delivery comes from the holder of the secret. Every scheme is HMAC-SHA256."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from workfile_celery.sdk import ActionError
from workfile_connectors.webhook.connection import Scheme, WebhookConnection
from workfile_connectors.webhook.request import json_or_text

_SECONDS = re.compile(r"[0-9]{1,12}")


@dataclass(frozen=True)
class Delivery:
    """`id` is the same when the sender tries again.

    `challenge` is set when Slack tests the URL: answer 200 with it as the body, and admit nothing.
    """

    id: str
    challenge: str | None = None


@dataclass(frozen=True)
class _Claim:
    """The sender says that one of `signatures` is that of `prefix` and the body."""

    prefix: str
    signatures: list[str]
    timestamp: str | None = None
    id: str | None = None
    spell: Callable[[bytes], str] = bytes.hex


def _header(headers: Mapping[str, str], name: str) -> str:
    if not (value := headers.get(name, "").strip()):
        raise ActionError("webhook.signature", f"The request has no {name} header.")
    return value


def _marked(text: str, separator: str, mark: str) -> list[str]:
    parts = (part.strip() for part in text.split(separator))
    return [part.removeprefix(mark) for part in parts if part.startswith(mark)]


def _github(headers: Mapping[str, str]) -> _Claim:
    signatures = _marked(_header(headers, "x-hub-signature-256"), ",", "sha256=")
    return _Claim("", signatures, id=headers.get("x-github-delivery"))


def _stripe(headers: Mapping[str, str]) -> _Claim:
    header = _header(headers, "stripe-signature")
    timestamp = next(iter(_marked(header, ",", "t=")), "")
    return _Claim(f"{timestamp}.", _marked(header, ",", "v1="), timestamp)


def _slack(headers: Mapping[str, str]) -> _Claim:
    signatures = _marked(_header(headers, "x-slack-signature"), ",", "v0=")
    timestamp = _header(headers, "x-slack-request-timestamp")
    return _Claim(f"v0:{timestamp}:", signatures, timestamp)


def _standard(headers: Mapping[str, str]) -> _Claim:
    family = "svix" if "svix-signature" in headers and "webhook-signature" not in headers else "webhook"
    signatures = _marked(_header(headers, f"{family}-signature"), " ", "v1,")
    delivery_id, timestamp = _header(headers, f"{family}-id"), _header(headers, f"{family}-timestamp")
    return _Claim(
        f"{delivery_id}.{timestamp}.",
        signatures,
        timestamp,
        delivery_id,
        lambda mac: base64.b64encode(mac).decode(),
    )


_CLAIMS: dict[Scheme, Callable[[Mapping[str, str]], _Claim]] = {
    "github": _github,
    "stripe": _stripe,
    "slack": _slack,
    "standard": _standard,
}
_ID_MEMBERS: dict[Scheme, str] = {"stripe": "id", "slack": "event_id"}


def verify(connection: WebhookConnection, raw: bytes, headers: Mapping[str, str], now: datetime) -> Delivery:
    """`raw` is the body exactly as it came, and header names may be in any case.

    Raises `ActionError` with the code `webhook.signature` or `webhook.timestamp`, and no secret.
    """
    claim = _CLAIMS[connection.scheme]({name.lower(): value for name, value in headers.items()})
    signed = _bytes(claim.prefix) + raw
    expected = [claim.spell(hmac.digest(key, signed, "sha256")).encode() for key in connection.signing_keys()]
    if not any(hmac.compare_digest(mac, _bytes(given)) for mac in expected for given in claim.signatures):
        raise ActionError("webhook.signature", "The signature does not match the body and the secret.")
    if claim.timestamp is not None:
        tolerance_s = connection.tolerance.total_seconds()
        if (
            not _SECONDS.fullmatch(claim.timestamp)
            or abs(now.timestamp() - int(claim.timestamp)) > tolerance_s
        ):
            raise ActionError("webhook.timestamp", f"The signed time is not within {tolerance_s:g} s of now.")
    body = json_or_text(raw) if connection.scheme in _ID_MEMBERS else None
    members = body if isinstance(body, dict) else {}
    named = claim.id or members.get(_ID_MEMBERS.get(connection.scheme, ""))
    is_challenge = connection.scheme == "slack" and members.get("type") == "url_verification"
    return Delivery(
        # Not the signed text: a sender that tries again signs another timestamp.
        id=named if isinstance(named, str) and named else hashlib.sha256(raw).hexdigest(),
        challenge=str(members.get("challenge", "")) if is_challenge else None,
    )


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
