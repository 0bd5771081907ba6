"""The fields of an http connection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal

from workfile_celery.sdk import SENSITIVE

Credential = Annotated[str, SENSITIVE]
# Any other header may be a credential, so only these go on to another host.
HARMLESS_HEADERS = frozenset(
    {"accept", "accept-encoding", "accept-language", "content-type", "idempotency-key", "range", "user-agent"}
)


@dataclass(frozen=True)
class Basic:
    username: str
    password: Credential = field(repr=False)


@dataclass(frozen=True)
class ApiKey:
    """It is sent in the header `header`, unless `query` names a parameter for it."""

    value: Credential = field(repr=False)
    header: str = "X-API-Key"
    query: str | None = None


@dataclass(frozen=True)
class OAuth2:
    """A client of a token endpoint. `send_in` says where that expects the client's id and secret."""

    token_url: str
    client_id: str
    client_secret: Credential = field(repr=False)
    scope: str | None = None
    audience: str | None = None
    send_in: Literal["header", "body"] = "header"
    refresh_token: Credential | None = field(default=None, repr=False)


@dataclass(frozen=True, repr=False)
class HttpConnection:
    """With credentials and neither `base_url` nor `allowed_hosts`, a workflow must write each URL's host out.

    - `base_url`: Relative URLs go under it. Credentials and `headers` are then sent to its origin alone.
    - `api_key`: It goes in its `header`, unless `query` names a parameter for it.
    - `oauth2`: The client credentials grant, or with `refresh_token` that grant. The token must be reusable.
    - `allowed_hosts`: Such as `api.example.com` or `*.example.com:8443`. It holds for redirects too.
    - `allow_link_local`: Permit link-local addresses, where cloud metadata services live.
    - `proxy`: The URL of an HTTP proxy. By default, the worker's `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    - `timeout`: How long the server may be silent.
    - `max_reply_bytes`: The largest body, after decompression.
    - `max_file_bytes`: The same for a body that is downloaded to a file.
    """

    base_url: str | None = None
    bearer: Credential | None = None
    basic: Basic | None = None
    api_key: ApiKey | None = None
    oauth2: OAuth2 | None = None
    headers: dict[str, str] = field(default_factory=dict)
    allowed_hosts: list[str] | None = None
    allow_link_local: bool = False
    proxy: str | None = None
    timeout: timedelta = timedelta(seconds=60)
    max_reply_bytes: int = 4 * 1024 * 1024
    max_file_bytes: int = 5 * 1024**3

    @staticmethod
    def literal_hosts(fields: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the arguments whose host a workflow must write out, given the fields in workfile.toml."""
        headers = fields.get("headers", {})
        has_credentials = not fields.keys().isdisjoint(("bearer", "basic", "api_key", "oauth2")) or not (
            isinstance(headers, dict) and HARMLESS_HEADERS.issuperset(map(str.lower, headers))
        )
        return ("url",) if has_credentials and fields.keys().isdisjoint(("base_url", "allowed_hosts")) else ()

    def __post_init__(self) -> None:
        if sum(scheme is not None for scheme in (self.bearer, self.basic, self.oauth2)) > 1:
            raise ValueError("it may have only one of bearer, basic and oauth2.")
        token_url = self.oauth2.token_url if self.oauth2 else None
        for name, url in (
            ("base_url", self.base_url),
            ("proxy", self.proxy),
            ("oauth2.token_url", token_url),
        ):
            if url is not None and not url.lower().startswith(("http://", "https://")):
                raise ValueError(f"{name} must start with http:// or https://.")
        if any("/" in host or not host for host in self.allowed_hosts or ()):
            raise ValueError("allowed_hosts lists names such as api.example.com or *.example.com, not URLs.")
        if not timedelta(0) < self.timeout <= timedelta(days=1):
            raise ValueError("timeout must be longer than zero, and at most a day.")
        if self.max_reply_bytes < 1:
            raise ValueError("max_reply_bytes must be positive.")
        if self.max_file_bytes < 1:
            raise ValueError("max_file_bytes must be positive.")
