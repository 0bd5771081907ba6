"""Records as bytes, with their secrets sealed apart.

A record without secrets is plain JSON. One with secrets is `~`, a random seal of 16 characters, then JSON in
which each secret is `{"$withheld": "<seal>:<n>"}`. Data cannot forge that marker, for it cannot know the
seal. The values themselves are encrypted with AES-GCM and stored under the seal, outside the journal.

A typed value, such as a decimal, is the string `"<byte 1><tag> <text>"`. Data cannot forge that either, for
JSON escapes every control character.
"""

import functools
import os
from typing import Any, Final

import msgspec

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.typed import BY_TAG, Numeral, Typed
from workfile_celery.plan.values import WITHHELD, Secret, Value
from workfile_celery.store.keyring import Keyring
from workfile_celery.store.keyring import missing_key as missing_key

_MARK: Final = b"~"
_TYPE_MARK: Final = b"\x01"
_SEAL_LENGTH: Final = 16


class Packed:
    """What a script stores without looking inside."""

    __slots__ = ("data", "sealed")

    def __init__(self, data: bytes, sealed: bytes = b"") -> None:
        self.data = data
        self.sealed = sealed


class _HasSecrets(Exception):
    pass


def _mark_type(value: object) -> msgspec.Raw:
    if not isinstance(value, Typed | Numeral):
        raise _HasSecrets
    text = msgspec.json.encode(f"{value.tag} {value.stored()}")
    return msgspec.Raw(b'"' + _TYPE_MARK + text[1:])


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

    @property
    def has_key(self) -> bool:
        return self.keyring.has_key

    def pack(self, record: object) -> Packed:
        try:
            return Packed(_plain_encoder.encode(record))
        except _HasSecrets:
            return self._pack_with_secrets(record)

    def unpack(self, data: bytes, kind: Any, sealed: bytes | None = None) -> Any:
        """Decode a record. Without `sealed`, each secret comes back as `WITHHELD`."""
        seal = seal_of(data)
        try:
            if seal is None:
                if _TYPE_MARK not in data:
                    return _decoder(kind).decode(data)
                return msgspec.convert(_decode(data), kind, str_keys=True)
            values = None if sealed is None else _decode(self.keyring.decrypt(sealed, seal.encode()))
            plain = _decode(data[1 + _SEAL_LENGTH :])
            return msgspec.convert(_restore(plain, f"{seal}:", values), kind, str_keys=True)
        except msgspec.MsgspecError as error:
            message = f"This release cannot read a stored record, which a later one may have written: {error}"
            raise WorkfileError("unsupported.format", message) from None

    def fingerprint(self, data: bytes) -> str:
        """Return a digest against which no secret in `data` can be guessed without the key."""
        return self.keyring.fingerprint(data)

    def _pack_with_secrets(self, record: object) -> Packed:
        seal = os.urandom(_SEAL_LENGTH // 2).hex()
        values: list[Value] = []

        def set_aside(value: object) -> Value:
            if isinstance(value, Typed | Numeral):
                return _mark_type(value)
            if not isinstance(value, Secret):
                raise TypeError(f"{type(value).__name__} cannot be stored")
            values.append(value.value)
            return {"$withheld": f"{seal}:{len(values) - 1}"}

        data = _MARK + seal.encode() + msgspec.json.encode(record, enc_hook=set_aside)
        return Packed(data, self.keyring.encrypt(_plain_encoder.encode(values), seal.encode()))


def _decode(data: bytes) -> Value:
    if _TYPE_MARK not in data:
        return msgspec.json.decode(data)
    # The decoder takes no control character, so the mark gives way to text that no data can foresee.
    mark = os.urandom(8).hex()
    return _with_types(msgspec.json.decode(data.replace(_TYPE_MARK, mark.encode())), mark)


def _with_types(value: Value, mark: str) -> Value:
    kind = type(value)
    if kind is dict:
        return {key: _with_types(member, mark) for key, member in value.items()}
    if kind is list:
        return [_with_types(item, mark) for item in value]
    if kind is not str or not value.startswith(mark):
        return value
    tag, _, text = value[len(mark) :].partition(" ")
    if tag not in BY_TAG:
        raise msgspec.DecodeError(f"there is no type {tag}")
    return BY_TAG[tag].restore(text)


def _restore(value: Value, marker: str, values: list[Value] | None) -> Value:
    if type(value) is list:
        return [_restore(item, marker, values) for item in value]
    if type(value) is not dict:
        return value
    place = value.get("$withheld")
    if type(place) is str and place.startswith(marker):
        return WITHHELD if values is None else Secret(values[int(place.removeprefix(marker))])
    return {key: _restore(member, marker, values) for key, member in value.items()}
