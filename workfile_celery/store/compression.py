"""Deflating large snapshots, since Redis serves nobody while a script copies megabytes.

A seal stays in front, where scripts read it. `z` then stands where the JSON's `{` would.
"""

import zlib
from typing import Final

from workfile_celery.store.codec import split_seal

_MARK: Final = b"z"
_SMALLEST_TO_COMPRESS: Final = 256 * 1024


def compress(data: bytes) -> bytes:
    if len(data) < _SMALLEST_TO_COMPRESS:
        return data
    seal, json = split_seal(data)
    return seal + _MARK + zlib.compress(json, level=1)


def decompress(data: bytes) -> bytes:
    seal, rest = split_seal(data)
    return seal + zlib.decompress(rest[len(_MARK) :]) if rest.startswith(_MARK) else data
