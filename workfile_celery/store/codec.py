"""Records as bytes, with their secrets sealed apart.

A record without secrets is plain JSON. One with secrets is `~`, a random seal of 16 characters, then JSON in
which each secret is `{"$withheld": "<seal>:<n>"}`. Data cannot forge that marker, for it cannot know the
seal. The values themselves are encrypted with AES-GCM and stored under the seal, outside the journal.

A typed value, such as a decimal, is a mark (see `marks`), and so is one that is in the blob store. A record
that refers to blobs ends with a note of them (see `blobs`).
"""

import functools
import os
from collections.abc import Collection, Mapping
from typing import Any, Final, TypeAlias

import msgspec

from workfile_celery.engine.inputs import Event, JournalEntry
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.typed import Numeral, Typed
from workfile_celery.plan.unloaded import Assembled, assembled
from workfile_celery.plan.values import WITHHELD, Secret, Value
from workfile_celery.store import marks
from workfile_celery.store.blobs.content import Blobs
from workfile_celery.store.blobs.moving import size_of, with_values
from workfile_celery.store.blobs.notes import split_note
from workfile_celery.store.blobs.values import BlobValue, LargeValues, Move, note_for
from workfile_celery.store.keyring import Keyring
from workfile_celery.store.keyring import missing_key as missing_key

# By the kind of record, the fields whose values may stay in the blob store until they are needed.
Lazy: TypeAlias = Mapping[type, Collection[str]]

_MARK: Final = b"~"
_BLOB_MARK: Final = marks.MARK + b"blob "
_SEAL_LENGTH: Final = 16
_NEVER: Final = 1 << 62


class Packed:
    """What a script stores without looking inside. `outside` counts the bytes that went to the blob store."""

    __slots__ = ("data", "outside", "sealed")

    def __init__(self, data: bytes, sealed: bytes = b"", outside: int = 0) -> None:
        self.data = data
        self.sealed = sealed
        self.outside = outside


class _HasSecrets(Exception):
    pass


def _mark_type(value: Any) -> Value:
    if isinstance(value, Typed | Numeral) or (type(value) is BlobValue and not value.reference.has_secrets):
        return marks.marked(value.tag, value.stored())
    if type(value) is Assembled:
        return value.parts
    raise _HasSecrets


_plain_encoder: Final = msgspec.json.Encoder(enc_hook=_mark_type)


@functools.cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)


def seal_of(data: bytes) -> str | None:
    return data[1 : 1 + _SEAL_LENGTH].decode() if data.startswith(_MARK) else None


def split_seal(data: bytes) -> tuple[bytes, bytes]:
    """Return the mark and seal, if there are any, and the rest."""
    length = 1 + _SEAL_LENGTH if data.startswith(_MARK) else 0
    return data[:length], data[length:]


class Codec:
    def __init__(self, keys: Keyring | str | None) -> None:
        self.keyring = keys if isinstance(keys, Keyring) else Keyring(keys)
        self.use(Blobs(None, self.keyring), _NEVER)

    def use(self, blobs: Blobs, threshold: int) -> None:
        """Keep the values that are larger than `threshold` in this blob store, if it is configured."""
        self._large = LargeValues(blobs, threshold)
        self._threshold = threshold if blobs.is_configured else _NEVER
        self._restorers = {**marks.TYPES, BlobValue.tag: self._large.restore, "secrets": str}

    @property
    def has_key(self) -> bool:
        return self.keyring.has_key

    def pack(self, record: object, *, may_move: bool = False) -> Packed:
        """Encode a record. The large values of a journal's entry or an event go to the blob store.

        So do those of any other with `may_move`, whose script must then hold its blobs.
        """
        packed = self._pack(record, None)
        if len(packed.data) + len(packed.sealed) <= self._threshold:
            return packed
        if not (may_move or isinstance(record, JournalEntry | Event)):
            return packed
        move = Move(self._large)
        record = with_values(record, lambda _, __, value: move.of(value), self._is_large)
        return self._pack(record, move) if move.bytes else packed

    def unpack(
        self, data: bytes, kind: Any, sealed: bytes | None = None, *, lazy: Lazy | bool = False
    ) -> Any:
        """Decode a record. Without `sealed`, each secret comes back as `WITHHELD`.

        Values are read from the blob store, except in the fields that `lazy` names, or if it is true.
        """
        seal = seal_of(data)
        try:
            if seal is None and marks.MARK not in data:
                return _decoder(kind).decode(data)
            plain = marks.decode(split_seal(split_note(data)[0])[1], self._restorers)
            if seal is not None:
                hidden = b"null" if sealed is None else self.keyring.decrypt(sealed, seal.encode())
                plain = _restore(plain, f"{seal}:", marks.decode(hidden, self._restorers))
            if _BLOB_MARK not in data:
                return msgspec.convert(plain, kind, str_keys=True)
            if not lazy:
                return msgspec.convert(_read(plain), kind, str_keys=True)
            return with_values(
                msgspec.convert(plain, kind, str_keys=True),
                lambda holder, field, value: (
                    _assembled if lazy is True or field in lazy.get(holder, ()) else _read
                )(value),
                lambda _: True,
            )
        except msgspec.MsgspecError as error:
            message = f"This release cannot read a stored record, which a later one may have written: {error}"
            raise WorkfileError("unsupported.format", message) from None

    def fingerprint(self, data: bytes) -> str:
        """Return a digest against which no secret in `data` can be guessed without the key."""
        return self.keyring.fingerprint(data)

    def _is_large(self, part: object) -> bool:
        return size_of(part) > self._threshold

    def _pack(self, record: object, move: Move | None) -> Packed:
        try:
            data, hidden, sealed = _plain_encoder.encode(record), b"", b""
            if marks.MARK not in data:
                return Packed(data)
        except _HasSecrets:
            seal = os.urandom(_SEAL_LENGTH // 2).hex()
            data, hidden = _with_secrets_apart(record, seal)
            sealed = self.keyring.encrypt(hidden, seal.encode())
        note = note_for(data, hidden, move.pins if move else {})
        return Packed(data + note, sealed, move.bytes if move else 0)


def _with_secrets_apart(record: object, seal: str) -> tuple[bytes, bytes]:
    values: list[Value] = []

    def set_aside(value: object) -> Value:
        if isinstance(value, Secret):
            values.append(value.value)
            return {"$withheld": f"{seal}:{len(values) - 1}"}
        if isinstance(value, BlobValue) and value.reference.secrets:
            values.append(marks.marked("secrets", value.reference.secrets))
            return {"$withheld": f"{seal}:{len(values) - 1}", "in": marks.marked(value.tag, value.stored())}
        try:
            return _mark_type(value)
        except _HasSecrets:
            raise TypeError(f"{type(value).__name__} cannot be stored") from None

    data = _MARK + seal.encode() + msgspec.json.encode(record, enc_hook=set_aside)
    return data, _plain_encoder.encode(values)


def _restore(value: Value, marker: str, values: list[Value] | None) -> Value:
    if type(value) is list:
        return [_restore(item, marker, values) for item in value]
    if type(value) is not dict:
        return value
    place = value.get("$withheld")
    if type(place) is not str or not place.startswith(marker):
        return {key: _restore(member, marker, values) for key, member in value.items()}
    hidden = values and values[int(place.removeprefix(marker))]
    if "in" in value:
        return value["in"].with_secrets(hidden)
    return WITHHELD if values is None else Secret(hidden)


def _assembled(value: Value) -> Value:
    if type(value) is list:
        return assembled([_assembled(item) for item in value])
    if type(value) is dict:
        return assembled({key: _assembled(member) for key, member in value.items()})
    return value


def _read(value: Value) -> Value:
    """Return the value with all its parts read from the blob store."""
    if type(value) is list:
        return [_read(item) for item in value]
    if type(value) is dict:
        return {key: _read(member) for key, member in value.items()}
    return value.fetch() if type(value) is BlobValue else value
