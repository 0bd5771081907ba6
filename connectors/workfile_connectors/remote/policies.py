"""Authentication policies. They are checked here, at use, because a whole policy may come from a secret."""

import json
from contextlib import suppress
from typing import Any, Final, Literal, TypeAlias

import msgspec

from workfile_celery.sdk import ActionError

TOKEN_EXCHANGE: Final = "urn:ietf:params:oauth:grant-type:token-exchange"


class _Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return type(self).__name__


class Basic(_Part, frozen=True):
    username: str
    password: str


class Digest(_Part, frozen=True):
    username: str
    password: str


class Bearer(_Part, frozen=True):
    token: str


class Client(_Part, frozen=True):
    id: str | None = None
    secret: str | None = None
    assertion: str | None = None
    authentication: Literal[
        "client_secret_basic", "client_secret_post", "client_secret_jwt", "private_key_jwt", "none"
    ] = "client_secret_post"


class TokenRequest(_Part, frozen=True):
    encoding: Literal["application/x-www-form-urlencoded", "application/json"] = (
        "application/x-www-form-urlencoded"
    )


class TypedToken(_Part, frozen=True):
    token: str
    type: str


class Endpoints(_Part, frozen=True):
    token: str = "/oauth2/token"
    revocation: str | None = None
    introspection: str | None = None


class Oidc(_Part, frozen=True):
    authority: str
    grant: Literal["client_credentials", "password", "urn:ietf:params:oauth:grant-type:token-exchange"] = (
        "client_credentials"
    )
    client: Client = Client()
    request: TokenRequest = TokenRequest()
    issuers: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    audiences: tuple[str, ...] = ()
    username: str | None = None
    password: str | None = None
    subject: TypedToken | None = None
    actor: TypedToken | None = None

    def __post_init__(self) -> None:
        if self.grant == "password" and (self.username is None or self.password is None):
            raise ValueError("The password grant needs `username` and `password`")
        if self.grant == TOKEN_EXCHANGE and self.subject is None:
            raise ValueError("A token exchange needs `subject`")


class OAuth2(Oidc, frozen=True):
    endpoints: Endpoints = Endpoints()


Policy: TypeAlias = Basic | Digest | Bearer | Oidc

_SCHEMES: Final[dict[str, type[Policy]]] = {
    "basic": Basic,
    "digest": Digest,
    "bearer": Bearer,
    "oauth2": OAuth2,
    "oidc": Oidc,
}


def read_policy(given: Any) -> Policy | None:
    """`{scheme: properties}`. A secret that is text holds the properties as JSON, or a bearer token."""
    if given is None:
        return None
    if not isinstance(given, dict) or len(given) != 1 or not given.keys() <= _SCHEMES.keys():
        raise ActionError("remote.policy", f"An authentication policy has one of {', '.join(_SCHEMES)}.")
    ((scheme, properties),) = given.items()
    if isinstance(properties, str) and properties.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            properties = json.loads(properties)
    if scheme == "bearer" and isinstance(properties, str):
        properties = {"token": properties}
    try:
        policy: Policy = msgspec.convert(properties, _SCHEMES[scheme])
    except msgspec.ValidationError as error:
        raise ActionError("remote.policy", f"The {scheme} policy cannot be used: {error}.") from None
    return policy
