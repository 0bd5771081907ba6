"""A blob's content as a stream, in memory of a fixed size."""

import hashlib
import io
import tempfile
from collections.abc import Callable
from types import TracebackType
from typing import Any, Final, Self

from workfile_celery.errors import WorkfileError
from workfile_celery.store.blobs import cipher, notes
from workfile_celery.store.blobs.cipher import CHUNK_BYTES, HEADER_BYTES, TAG_BYTES, Decryptor, Encryptor
from workfile_celery.store.blobs.folder import BLOCK_BYTES
from workfile_celery.store.keyring import Keyring

_STORED_CHUNK_BYTES: Final = CHUNK_BYTES + TAG_BYTES
_CHUNKS_AT_ONCE: Final = BLOCK_BYTES // 2 // CHUNK_BYTES


class Writer:
    """Gathers content in a temporary file, encrypted if there is a `keyring`, until its name is known.

    When its `with` block ends, the content is stored under `key`. If the block raises, nothing is.
    """

    key: str

    def __init__(self, keyring: Keyring | None, store: Callable[["Writer"], str]) -> None:
        self.size = 0
        self.spool = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
        self._keyring, self._store = keyring, store
        self._encryptor = Encryptor(keyring, self.spool) if keyring else None
        self._digest = hashlib.sha256()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self.spool:
            if error is None:
                if self._encryptor:
                    self._encryptor.finish()
                self.key = self._store(self)

    def write(self, data: bytes | bytearray | memoryview) -> int:
        view = memoryview(data).cast("B")
        self._digest.update(view)
        (self._encryptor or self.spool).write(view)
        self.size += len(view)
        return len(view)

    def name_in(self, fleet: str) -> str:
        """Return the content's name. That of sensitive content confirms no guess without the secret key."""
        keyring, digest = self._keyring, self._digest.digest()
        kind, digits = ("e", keyring.fingerprint(b"blob\0" + digest)) if keyring else ("p", digest.hex())
        return kind + fleet[: notes.FLEET_DIGITS] + digits[: notes.CONTENT_DIGITS]

    def label(self, name: str) -> int:
        """Make the spool ready to be stored under the name, and return its size."""
        if self._encryptor:
            self._encryptor.sign(name)
        return self.spool.seek(0, io.SEEK_END)


class Reader(io.RawIOBase):
    """Encrypted content is checked before it is given out, and plain content once it is read to its end."""

    def __init__(
        self, name: str, stored_size: int, fetch: Callable[[int, int], bytes], keyring: Keyring
    ) -> None:
        self._name, self._stored_size, self._fetch = name, stored_size, fetch
        self._position = self._block_start = self._hashed = 0
        self._block = b""
        self._digest = hashlib.sha256()
        self._keyring, self._header = keyring, fetch(0, HEADER_BYTES) if notes.is_sealed(name) else None
        self._decryptor = None if self._header is None else Decryptor(keyring, name, self._header)
        self.size = cipher.plain_size(stored_size) if self._decryptor else stored_size
        self.secret_key = self._decryptor.secret_key if self._decryptor else None
        if self.size <= 0:
            # No read would check it.
            self._load()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        piece = self._next(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self.size), b""))

    def _next(self, most: int) -> memoryview:
        if self._position >= self.size:
            return memoryview(b"")
        if not 0 <= self._position - self._block_start < len(self._block):
            self._load()
        piece = memoryview(self._block)[self._position - self._block_start :][:most]
        self._position += len(piece)
        return piece

    def _load(self) -> None:
        first = self._position // CHUNK_BYTES // _CHUNKS_AT_ONCE * _CHUNKS_AT_ONCE
        self._block_start, self._block = first * CHUNK_BYTES, b""
        while self._decryptor:
            try:
                self._block = self._decrypted(self._decryptor, first)
                return
            except WorkfileError as refusal:
                # `rekey`, or a second writer of the same content, may have encrypted it again meanwhile.
                if refusal.code != "blob.corrupt" or (header := self._fetch(0, HEADER_BYTES)) == self._header:
                    raise
            self._header, self._decryptor = header, Decryptor(self._keyring, self._name, header)
        self._block = self._plain()

    def _decrypted(self, decryptor: Decryptor, first: int) -> bytes:
        start = HEADER_BYTES + first * _STORED_CHUNK_BYTES
        stored = self._fetch_up_to(start, _CHUNKS_AT_ONCE * _STORED_CHUNK_BYTES)
        return b"".join(
            decryptor.chunk(
                number,
                stored[at : at + _STORED_CHUNK_BYTES],
                is_last=start + at + _STORED_CHUNK_BYTES >= self._stored_size,
            )
            for number, at in enumerate(range(0, len(stored) or 1, _STORED_CHUNK_BYTES), first)
        )

    def _plain(self) -> bytes:
        block = self._fetch_up_to(self._block_start, _CHUNKS_AT_ONCE * CHUNK_BYTES)
        if self._block_start == self._hashed:
            self._digest.update(block)
            self._hashed += len(block)
        if self._hashed == self.size and not self._digest.hexdigest().startswith(
            notes.content_part(self._name)
        ):
            raise cipher.corrupt(self._name)
        return block

    def _fetch_up_to(self, start: int, most: int) -> bytes:
        length = min(most, self._stored_size - start)
        stored = self._fetch(start, start + length) if length else b""
        if len(stored) != length:
            raise cipher.corrupt(self._name)
        return stored
