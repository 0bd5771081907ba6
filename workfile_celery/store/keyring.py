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
_DIGEST_KEY: Final = b"digest key"


def missing_key() -> WorkfileError:
    message = "This workflow has sensitive values. Set WORKFILE_SECRET_KEY, the same for every process."
    return WorkfileError("deployment.secret_key", message)


class Key:
    """One secret key. It may be a passphrase, so whatever is derived from it is made slow to guess."""

    def __init__(self, text: str) -> None:
        self._text = os.fsencode(text)

    @functools.cached_property
    def id(self) -> str:
        """A name that is safe to store and to show."""
        return hmac.digest(self._cipher_key, b"id", "sha256")[:6].hex()

    @functools.cached_property
    def signing_key(self) -> bytes:
        return hashlib.pbkdf2_hmac("sha256", self._text, b"fingerprint", 100_000)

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
        return hashlib.pbkdf2_hmac("sha256", self._text, b"workfile", 100_000)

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


class Fleet(Protocol):
    def read(self) -> FleetKeys: ...

    def introduce(self, id: str, digest_key: bytes) -> None:
        """Record that the key is coming, with the key of digests as it encrypts that."""


class _Choice(NamedTuple):
    writer: Key
    # None where it is that of the first key, which is derived only if it is needed.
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
        return hmac.digest(self._chosen().digest_key or self._first.signing_key, data, "sha256").hex()

    def digest_key_for_newest(self, known: FleetKeys) -> bytes:
        """Return the key of digests, encrypted as Redis keeps it for this process's WORKFILE_SECRET_KEY."""
        return self.newest.encrypt(self._digest_key(known) or self._first.signing_key, _DIGEST_KEY)

    def forget_choice(self) -> None:
        self._choice = None

    @property
    def _first(self) -> Key:
        """The key in use, if Redis has no record of one."""
        return self.earlier[0] if self.earlier else self.newest

    def _chosen(self) -> _Choice:
        choice, now = self._choice, time.monotonic()
        if choice and now < choice.fresh_until:
            return choice
        known = self._fleet.read() if self._fleet else FleetKeys(self.newest.id if self.earlier else None)
        writer = (
            next((key for key in self.keys if key.id == known.in_use), None) if known.in_use else self._first
        )
        if writer is None:
            message = (
                f"The fleet's secret key is {known.in_use}, and this process has {self.newest.id}. "
                "Give it the WORKFILE_SECRET_KEY with which `workfile rekey` was last run."
            )
            raise WorkfileError("deployment.secret_key", message)
        if self._fleet and writer is not self.newest and self.newest.id not in known.digest_keys:
            self._fleet.introduce(self.newest.id, self.digest_key_for_newest(known))
        self._choice = choice = _Choice(writer, self._digest_key(known), now + FRESH_S)
        return choice

    def _digest_key(self, known: FleetKeys) -> bytes | None:
        for key in self.keys if known.digest_keys else ():
            if key.id in known.digest_keys:
                return key.decrypt(known.digest_keys[key.id], _DIGEST_KEY)
        return None
