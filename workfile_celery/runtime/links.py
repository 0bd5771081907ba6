"""The URLs of links: where they lead, and the signed token that names one link of one wait."""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from workfile_celery.engine.run import LinkUrl
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import canonical
from workfile_celery.plan.workflow import Plan
from workfile_celery.project import settings
from workfile_celery.store import links
from workfile_celery.store.codec import Codec
from workfile_celery.store.keyring import Key
from workfile_celery.store.store import Store

ROUTE: Final = "/links"
_SIGNATURE_BYTES: Final = 16
_WAIT_BYTES: Final = 8
_IN_URL: Final = re.compile(ROUTE.encode() + rb"/([a-z2-7]+)")


class LinkRef(NamedTuple):
    """`wait` is the `wait_id` of the step's path."""

    run: str
    wait: str
    name: str


def wait_id(path: str) -> str:
    """Return a short name for a wait, so that a deep path makes no long URL."""
    return hashlib.sha256(path.encode()).digest()[:_WAIT_BYTES].hex()


def token_of(codec: Codec, link: LinkRef) -> str:
    """Return the token, in letters and digits, which no mail program breaks up or takes for markup."""
    body = bytes.fromhex(link.wait) + f"{link.name} {link.run}".encode()
    return base64.b32encode(_signature(codec.keyring.writer, body) + body).decode().rstrip("=").lower()


def link_of(codec: Codec, token: str) -> LinkRef | None:
    """Return the link that the token names, or None unless one of this process's keys signed it."""
    return _signed_by(codec.keyring.keys, token)


def links_in(text: bytes, keys: Sequence[Key]) -> Iterator[LinkRef]:
    """Yield the links in the text that one of these keys has signed."""
    return filter(None, (_signed_by(keys, token.decode()) for token in _IN_URL.findall(text)))


def _signed_by(keys: Sequence[Key], token: str) -> LinkRef | None:
    try:
        data = base64.b32decode(token + "=" * (-len(token) % 8), casefold=True)
    except ValueError:
        return None
    signature, body = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
    if not any(hmac.compare_digest(signature, _signature(key, body)) for key in keys):
        return None
    name, _, run = body[_WAIT_BYTES:].decode().partition(" ")
    return LinkRef(run, body[:_WAIT_BYTES].hex(), name)


def _signature(key: Key, body: bytes) -> bytes:
    return key.sign(b"link\0" + body)[:_SIGNATURE_BYTES]


def record_public_url(store: Store, plan: Plan) -> None:
    """Tell the fleet this process's WORKFILE_PUBLIC_URL, if the plan has links. Then no decider needs it."""
    if canonical.has_links(plan) and (url := settings.public_url()):
        links.set_public_url(store, url)


def check_public_url(store: Store, plan: Plan) -> None:
    """Refuse a plan with links, unless this process or the fleet knows where they lead."""
    if canonical.has_links(plan) and not settings.public_url():
        _recorded_url(store)


def signer(store: Store) -> LinkUrl:
    """Return the engine's function for URLs, with the fleet's address as it is now."""
    base, codec = _recorded_url(store) + ROUTE, store.codec
    return lambda run, path, name: f"{base}/{token_of(codec, LinkRef(run, wait_id(path), name))}"


def _recorded_url(store: Store) -> str:
    if url := links.public_url(store):
        return url
    advice = "Set WORKFILE_PUBLIC_URL to the address at which people reach `workfile serve`."
    raise WorkfileError("deployment.public_url", f"This workflow has links, which need an address. {advice}")
