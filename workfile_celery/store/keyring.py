"""A process's secret keys, and which of them does what while WORKFILE_SECRET_KEY is being replaced.

Any of the keys decrypts. The one that encrypts is the fleet's choice: the earlier key until `workfile rekey`
switches, so that a process which has yet to be restarted can read all that the others write.

Keyed digests never change, so no wait, line or duplicate can tell that the key has. Their key is derived from
the fleet's first secret key, and Redis keeps it encrypted for each later one.
"""

import functools
import hashlib
import hmac
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol

from workfile_celery.errors import WorkfileError

# For so long a process goes by the fleet's choice as it last read it.
FRESH_S: Final = 2.0
_NONCE_BYTES: Final = 12
DIGEST_KEY: Final = b"digest key"


def missing_key() -> WorkfileError:
    message = "This workflow has sensitive values. Set WORKFILE_SECRET_KEY, the same for every process."
    return WorkfileError("deployment.secret_key", message)


@functools.lru_cache(32)
def _derived(text: bytes, purpose: bytes) -> bytes:
    """A key may be a passphrase, so guessing it is made slow. A process's stores share the cost."""
    return hashlib.pbkdf2_hmac("sha256", text, purpose, 100_000)


class Key:
    """One secret key."""

    def __init__(self, text: str) -> None:
        self._text = os.fsencode(text)

    @functools.cached_property
    def id(self) -> str:
        """A name that is safe to store and to show."""
        return hmac.digest(self._cipher_key, b"id", "sha256")[:6].hex()

    @functools.cached_property
    def signing_key(self) -> bytes:
        return _derived(self._text, b"fingerprint")

    def sign(self, data: bytes) -> bytes:
        return hmac.digest(self.signing_key, data, "sha256")

    def encrypt(self, plain: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + bytes(self._cipher.encrypt(nonce, plain, context))

    def decrypt(self, sealed: bytes, context: bytes) -> bytes | None:
        """Return what was encrypted, or None if that was not with this key and context."""
        from cryptography.exceptions import InvalidTag

        try:
            return bytes(self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context))
        except InvalidTag:
            return None

    @functools.cached_property
    def _cipher_key(self) -> bytes:
        return _derived(self._text, b"workfile")

    @functools.cached_property
    def _cipher(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._cipher_key)


@dataclass(frozen=True)
class FleetKeys:
    """What Redis knows of the keys, by their ids. It is empty until a key is first replaced.

    `coming` is the new key with which a process was last started, until it is the one `in_use`.
    """

    in_use: str | None = None
    coming: str | None = None
    digest_keys: Mapping[str, bytes] = field(default_factory=dict)

    def digest_key_of(self, key: Key) -> bytes | None:
        """Return the key of digests, if it is kept for this secret key."""
        kept = self.digest_keys.get(key.id) if self.digest_keys else None
        return kept and key.decrypt(kept, DIGEST_KEY)


class Fleet(Protocol):
    def read(self) -> FleetKeys: ...

    def introduce(self, key: Key, digest_key: bytes) -> None:
        """Record that the key is coming, and keep the key of digests for it."""


class _Choice(NamedTuple):
    writer: Key
    # None where it is the writer's own, which is derived only if it is needed.
    digest_key: bytes | None
    fresh_until: float


class Keyring:
    """Without a `fleet`, it asks Redis nothing and encrypts with `secret_key`."""

    def __init__(
        self, secret_key: str | None, earlier: Sequence[str] = (), fleet: Fleet | None = None
    ) -> None:
        self._texts = secret_key, earlier
        self.has_key = secret_key is not None
        self.newest = Key(secret_key or "")
        self.earlier = [Key(text) for text in dict.fromkeys(earlier) if text != secret_key]
        self._fleet = fleet if self.has_key else None
        self._choice: _Choice | None = None

    @functools.cached_property
    def offline(self) -> "Keyring":
        """The same keys, for what must be encrypted while Redis may be away."""
        return Keyring(*self._texts)

    @property
    def keys(self) -> list[Key]:
        if not self.has_key:
            raise missing_key()
        return [self.newest, *self.earlier]

    @property
    def writer(self) -> Key:
        """The key that encrypts and signs."""
        if not self.has_key:
            raise missing_key()
        return self._chosen().writer

    def check(self) -> None:
        """Raise unless this process has the key with which the fleet encrypts."""
        _ = self.writer

    def encrypt(self, plain: bytes, context: bytes) -> bytes:
        """Encrypt with AES-256-GCM. The same `context` is needed to decrypt."""
        return self.writer.encrypt(plain, context)

    def decrypt(self, sealed: bytes, context: bytes) -> bytes:
        for key in self.keys:
            if (plain := key.decrypt(sealed, context)) is not None:
                return plain
        message = (
            "WORKFILE_SECRET_KEY is not the key that these sensitive values were stored with. "
            "If it was replaced, set WORKFILE_EARLIER_SECRET_KEY to the earlier one."
        )
        raise WorkfileError("deployment.secret_key", message)

    def fingerprint(self, data: bytes) -> str:
        """Return a digest against which no secret in `data` can be guessed without a key."""
        choice = self._chosen()
        return hmac.digest(choice.digest_key or choice.writer.signing_key, data, "sha256").hex()

    def in_use(self, known: FleetKeys) -> Key | None:
        """Return the key with which the fleet encrypts, unless this process lacks it."""
        if known.in_use is None:
            return self.earlier[0] if self.earlier else self.newest
        return next((key for key in self.keys if key.id == known.in_use), None)

    def digest_key(self, known: FleetKeys) -> bytes:
        """Return the key of digests. A process that lacks the key in use has only its own to go by."""
        key = self.in_use(known) or self.newest
        return known.digest_key_of(key) or key.signing_key

    def _chosen(self) -> _Choice:
        choice, now = self._choice, time.monotonic()
        if choice and now < choice.fresh_until:
            return choice
        if self._fleet is None:
            return _Choice(self.newest, None, now)
        known = self._fleet.read()
        if (writer := self.in_use(known)) is None:
            message = (
                f"The fleet's secret key is {known.in_use}, and this process has {self.newest.id}. "
                "Give it the WORKFILE_SECRET_KEY with which `workfile rekey` was last run."
            )
            raise WorkfileError("deployment.secret_key", message)
        if writer is not self.newest and known.digest_key_of(self.newest) != self.digest_key(known):
            self._fleet.introduce(self.newest, self.digest_key(known))
        self._choice = choice = _Choice(writer, known.digest_key_of(writer), now + FRESH_S)
        return choice
