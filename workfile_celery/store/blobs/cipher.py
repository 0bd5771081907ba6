"""Encrypting a blob as a stream, in chunks of AES-256-GCM under a key of the blob's own.

The header is a mark, and that key encrypted with the secret key for this name. A chunk's nonce is its number
and whether it is the last. So a blob that is changed, cut short, reordered or swapped for another is refused.
"""

import os
from typing import IO, Any, Final

from workfile_celery.errors import WorkfileError
from workfile_celery.store.keyring import Keyring

CHUNK_BYTES: Final = 64 * 1024
TAG_BYTES: Final = 16
_MARK: Final = b"WFB1"
_KEY_BYTES: Final = 32
_NONCE_BYTES: Final = 12
HEADER_BYTES: Final = len(_MARK) + _NONCE_BYTES + _KEY_BYTES + TAG_BYTES


def corrupt(name: str) -> WorkfileError:
    return WorkfileError(
        "blob.corrupt", f"The blob {name} is not as it was written. Restore it from a backup."
    )


def plain_size(stored_size: int) -> int:
    body = stored_size - HEADER_BYTES
    return body - TAG_BYTES * -(-body // (CHUNK_BYTES + TAG_BYTES))


class Encryptor:
    """Writes to a seekable file. Its header comes last, when the name is known."""

    def __init__(self, keyring: Keyring, file: IO[bytes]) -> None:
        self._keyring, self._file, self._key = keyring, file, os.urandom(_KEY_BYTES)
        self._cipher = _cipher(self._key)
        self._pending = bytearray()
        self._chunks = 0
        file.write(bytes(HEADER_BYTES))

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            if len(self._pending) == CHUNK_BYTES:
                self._write_chunk(is_last=False)
            room = CHUNK_BYTES - len(self._pending)
            self._pending += view[:room]
            view = view[room:]

    def finish(self) -> None:
        self._write_chunk(is_last=True)

    def sign(self, name: str) -> None:
        self._file.seek(0)
        self._file.write(_MARK + self._keyring.encrypt(self._key, name.encode()))

    def _write_chunk(self, *, is_last: bool) -> None:
        self._file.write(self._cipher.encrypt(_nonce(self._chunks, is_last), bytes(self._pending), None))
        self._pending.clear()
        self._chunks += 1


class Decryptor:
    """`secret_key` is the one of the keyring's keys with which the blob was written."""

    def __init__(self, keyring: Keyring, name: str, header: bytes) -> None:
        if len(header) != HEADER_BYTES or not header.startswith(_MARK):
            raise corrupt(name)
        for secret_key in keyring.keys:
            if key := secret_key.decrypt(header[len(_MARK) :], name.encode()):
                self.secret_key, self._cipher, self._name = secret_key, _cipher(key), name
                return
        message = (
            f"WORKFILE_SECRET_KEY is not the key that the blob {name} was stored with, or it is damaged."
        )
        raise WorkfileError("deployment.secret_key", message)

    def chunk(self, number: int, stored: bytes, *, is_last: bool) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            plain: bytes = self._cipher.decrypt(_nonce(number, is_last), stored, None)
        except InvalidTag:
            raise corrupt(self._name) from None
        return plain


def _cipher(key: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


def _nonce(number: int, is_last: bool) -> bytes:
    return number.to_bytes(_NONCE_BYTES - 1) + bytes([is_last])
