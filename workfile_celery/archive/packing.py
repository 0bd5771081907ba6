"""Hashes, records and plans as the bytes of a column. A record stays just as Redis held it."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

from workfile_celery.store.records import RawRecord

_PLAIN: Final = b"p"
_DEFLATED: Final = b"z"
_SMALLEST_TO_DEFLATE: Final = 1024


def pack(value: Mapping[str, bytes] | Sequence[RawRecord] | bytes) -> bytes:
    data = msgspec.msgpack.encode(value)
    return _PLAIN + data if len(data) < _SMALLEST_TO_DEFLATE else _DEFLATED + zlib.compress(data, level=1)


def fields_in(packed: bytes) -> dict[str, bytes]:
    return msgspec.msgpack.decode(_inflated(packed), type=dict[str, bytes])


def records_in(packed: bytes) -> list[RawRecord]:
    return msgspec.msgpack.decode(_inflated(packed), type=list[RawRecord])


def plan_in(packed: bytes) -> bytes:
    return msgspec.msgpack.decode(_inflated(packed), type=bytes)


def _inflated(packed: bytes) -> bytes:
    return zlib.decompress(packed[1:]) if packed.startswith(_DEFLATED) else packed[1:]
