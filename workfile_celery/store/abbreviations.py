"""Shortening the phrases that fill a journal to one byte each, which halves its size.

JSON holds no control character, so those can stand for phrases anywhere, and plain JSON expands to itself.
"""

from typing import Final

# Part of the stored format: a phrase's byte is its place, from 14. Only ever add at the end, up to byte 31.
_PHRASES: Final = (
    b'{"turns":[[',
    b",true,[",
    b'{"type":"step_started","path":"',
    b'{"type":"step_ended","path":"',
    b'{"type":"attempt_scheduled","path":"',
    b'{"type":"attempt_claimed","path":"',
    b'{"type":"attempt_succeeded","path":"',
    b'{"type":"scope_opened"',
    b'{"type":"scope_ended"',
    b'","attempt":1',
    b'","action":"',
    b'","input":',
    b'","binds":"result"}',
    b',"worker":"',
    b',"value":',
)
_FIRST_BYTE: Final = 14
_TABLE: Final = tuple((phrase, bytes([byte])) for byte, phrase in enumerate(_PHRASES, _FIRST_BYTE))
_NO_PHRASE: Final = bytes(byte for byte in range(256) if not 0 <= byte - _FIRST_BYTE < len(_PHRASES))
# A large record is mostly its values, and would be read many times over for little.
_LONGEST: Final = 4096


def abbreviate(json: bytes) -> bytes:
    if len(json) <= _LONGEST:
        for phrase, byte in _TABLE:
            json = json.replace(phrase, byte)
    return json


def expand(data: bytes) -> bytes:
    if len(data) <= _LONGEST:
        for byte in set(data.translate(None, _NO_PHRASE)):
            phrase, spelt = _TABLE[byte - _FIRST_BYTE]
            data = data.replace(spelt, phrase)
    return data
