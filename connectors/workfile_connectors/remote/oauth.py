"""Access tokens from an OAuth2 or OpenID Connect authority, kept until shortly before they expire."""

import base64
import hmac
import json
import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import quote_plus

import httpx

from workfile_celery.sdk import ActionError, Context
from workfile_connectors.http import auth, urls
from workfile_connectors.http.answers import decode_body, status_error
from workfile_connectors.remote import transport
from workfile_connectors.remote.policies import Client, OAuth2, Oidc

_MOST_TOKENS: Final = 256
_ASSERTION_LIFETIME_S: Final = 300
_SECRET_FIELDS: Final = ("client_secret", "client_assertion", "password", "subject_token", "actor_token")


@dataclass(frozen=True)
class _Token:
    text: str = field(repr=False)
    renew_at_s: float


_tokens: dict[Oidc, _Token] = {}


def access_token(ctx: Context, policy: Oidc) -> str:
    token = _tokens.get(policy)
    if token is None or token.renew_at_s <= time.monotonic():
        token = _issue(ctx, policy)
        # Policies can be built from a run's data, so there is no end of them.
        if len(_tokens) >= _MOST_TOKENS:
            _tokens.clear()
        _tokens[policy] = token
    return token.text


def forget_token(policy: Oidc) -> None:
    _tokens.pop(policy, None)


def _issue(ctx: Context, policy: Oidc) -> _Token:
    if isinstance(policy, OAuth2):
        url, issuer = urls.resolve(policy.endpoints.token, policy.authority), policy.authority
    else:
        url, issuer = _discover(ctx, policy.authority)
    headers, form = _client_proof(ctx, policy.client, url)
    form = {name: value for name, value in (_grant(policy) | form).items() if value}
    as_json = policy.request.encoding == "application/json"
    content = (json.dumps(form) if as_json else urls.encode(form)).encode()
    secrets = [form.get(name, "") for name in _SECRET_FIELDS]
    secrets += [*map(quote_plus, secrets), *(value.split()[1] for value in headers.values())]
    asked_at_s = time.monotonic()
    grant = _ask(ctx, "POST", url, headers | {"content-type": policy.request.encoding}, content, secrets)
    text = grant.get("access_token")
    if not isinstance(text, str) or not re.fullmatch(r"[!-~]+", text):
        raise ActionError("remote.auth", f"The reply from {urls.origin(url)} holds no access_token.")
    issuer = _claims(text).get("iss", issuer)
    if policy.issuers and str(issuer).rstrip("/") not in [each.rstrip("/") for each in policy.issuers]:
        raise ActionError("remote.auth", f"The token's issuer, {issuer}, is not among the policy's issuers.")
    return _Token(text, asked_at_s + auth.usable_for_s(grant.get("expires_in")))


def _discover(ctx: Context, authority: str) -> tuple[httpx.URL, str]:
    url = urls.resolve(".well-known/openid-configuration", authority)
    configuration = _ask(ctx, "GET", url, {}, None, [])
    endpoint = configuration.get("token_endpoint")
    if not isinstance(endpoint, str):
        raise ActionError(
            "remote.auth", f"The OpenID configuration at {urls.origin(url)} has no token_endpoint."
        )
    found = urls.parse(endpoint, relative_to=url)
    if (url.scheme, found.scheme) == ("https", "http"):
        raise ActionError("remote.auth", f"{urls.origin(url)} names a token_endpoint without TLS.")
    return found, str(configuration.get("issuer", authority))


def _grant(policy: Oidc) -> dict[str, Any]:
    audiences = policy.audiences
    form: dict[str, Any] = {
        "grant_type": policy.grant,
        "scope": " ".join(policy.scopes),
        "audience": audiences[0] if len(audiences) == 1 else list(audiences),
    }
    if policy.grant == "password":
        form |= {"username": policy.username, "password": policy.password}
    for role, party in (("subject", policy.subject), ("actor", policy.actor)):
        if party:
            form |= {f"{role}_token": party.token, f"{role}_token_type": party.type}
    return form


def _client_proof(ctx: Context, client: Client, url: httpx.URL) -> tuple[dict[str, str], dict[str, Any]]:
    """The headers and the form fields by which the client makes itself known."""
    match client:
        case Client(authentication="none"):
            return {}, {"client_id": client.id}
        case Client(authentication="client_secret_post"):
            return {}, {"client_id": client.id, "client_secret": client.secret}
        case Client(authentication="client_secret_basic", id=str(id), secret=str(secret)):
            # RFC 6749, section 2.3.1, form-encodes both parts first.
            return {"authorization": auth.basic(quote_plus(id), quote_plus(secret))}, {}
        case Client(authentication="client_secret_jwt" | "private_key_jwt", assertion=str(assertion)):
            pass
        case Client(authentication="client_secret_jwt", id=str(id), secret=str(secret)):
            assertion = _sign(id, secret, str(url), int(ctx.now().timestamp()))
        case _:
            needs = "`assertion`" if client.authentication == "private_key_jwt" else "`id` and `secret`"
            raise ActionError("remote.policy", f"For {client.authentication}, the client needs {needs}.")
    kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
    return {}, {"client_id": client.id, "client_assertion_type": kind, "client_assertion": assertion}


def _sign(client_id: str, secret: str, audience: str, now_s: int) -> str:
    def encode(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    claims = {"iss": client_id, "sub": client_id, "aud": audience, "jti": uuid.uuid4().hex}
    times = {"iat": now_s, "exp": now_s + _ASSERTION_LIFETIME_S}
    parts = {"alg": "HS256", "typ": "JWT"}, claims | times
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(hmac.digest(secret.encode(), signed, "sha256"))).decode()


def _claims(token: str) -> dict[str, Any]:
    """Unverified, for the token has come straight from the authority. An opaque token has none."""
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _ask(
    ctx: Context,
    method: str,
    url: httpx.URL,
    headers: dict[str, str],
    content: bytes | None,
    secrets: list[str],
) -> dict[str, Any]:
    """Any failure here is definite, even a lost reply: the call itself has not been sent."""
    try:
        answer = transport.send(ctx, method, url, headers | {"accept": "application/json"}, content)
        if answer.status != 200:
            raise status_error(method, answer, secrets, ctx.now)
        if answer.fault:
            raise answer.fault
    except ActionError as error:
        refused = error.code.startswith(("http.3", "http.4")) and not error.retryable
        body = (error.details or {}).get("body")
        reason = body.get("error") if isinstance(body, dict) else None
        message = f"No access token was issued: {error.message}"
        message += f" It said: {reason[:200]}" if isinstance(reason, str) else ""
        code = "remote.auth" if refused else error.code
        raise ActionError(code, message, error.retryable, error.retry_after, error.details) from None
    reply = decode_body(answer.content, "application/json")
    return reply if isinstance(reply, dict) else {}
