"""Deflating large snapshots, since Redis serves nobody while a script copies megabytes.

A seal stays in front and a note of blobs behind, where scripts read them. `z` stands where the JSON's `{`
would.
"""

import zlib
from typing import Final

from workfile_celery.store.blobs.notes import split_note
from workfile_celery.store.codec import split_seal

_MARK: Final = b"z"
_SMALLEST_TO_COMPRESS: Final = 256 * 1024


def compress(data: bytes) -> bytes:
    if len(data) < _SMALLEST_TO_COMPRESS:
        return data
    record, note = split_note(data)
    seal, json = split_seal(record)
    return seal + _MARK + zlib.compress(json, level=1) + note


def decompress(data: bytes) -> bytes:
    seal, rest = split_seal(data)
    if not rest.startswith(_MARK):
        return data
    inflater = zlib.decompressobj()
    return seal + inflater.decompress(rest[len(_MARK) :]) + inflater.unused_data
