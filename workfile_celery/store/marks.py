"""JSON in which what JSON lacks is the string `"<byte 1><tag> <text>"`.

Data cannot forge such a mark, for JSON escapes every control character.
"""

import os
from collections.abc import Callable, Mapping
from typing import Final, TypeAlias

import msgspec

from workfile_celery.plan.typed import BY_TAG
from workfile_celery.plan.values import Value

# By tag, what makes a value of a mark's text.
Restorers: TypeAlias = Mapping[str, Callable[[str], Value]]

MARK: Final = b"\x01"
TYPES: Final[Restorers] = {tag: kind.restore for tag, kind in BY_TAG.items()}


def marked(tag: str, text: str) -> msgspec.Raw:
    return msgspec.Raw(b'"' + MARK + msgspec.json.encode(f"{tag} {text}")[1:])


def decode(data: bytes, restorers: Restorers = TYPES) -> Value:
    if MARK not in data:
        return msgspec.json.decode(data)
    # The decoder takes no control character, so the mark gives way to text that no data can foresee.
    mark = os.urandom(8).hex()
    return _restored(msgspec.json.decode(data.replace(MARK, mark.encode())), mark, restorers)


def _restored(value: Value, mark: str, restorers: Restorers) -> Value:
    kind = type(value)
    if kind is dict:
        return {key: _restored(member, mark, restorers) for key, member in value.items()}
    if kind is list:
        return [_restored(item, mark, restorers) for item in value]
    if kind is not str or not value.startswith(mark):
        return value
    tag, _, text = value[len(mark) :].partition(" ")
    if tag not in restorers:
        raise msgspec.DecodeError(f"there is no type {tag}")
    return restorers[tag](text)
