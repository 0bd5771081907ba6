"""The names of blobs, and the note by which a record tells Lua of those that it refers to.

A name is `p` (plain) or `e` (encrypted), 8 hexadecimal digits for the fleet, 56 for the content, and perhaps
a generation. A note is `<byte 2>refs <word> ...<byte 2>`, which data cannot forge, since JSON escapes control
characters. A word is a name, with `~` in front if it goes with its run's secrets, and `:<pin>` behind.
"""

import re
from collections.abc import Iterable
from typing import Final

KEY: Final = re.compile(r"[pe][0-9a-f]{64}(?:\.[0-9]{1,4})?")
FLEET_DIGITS: Final = 8
CONTENT_DIGITS: Final = 56

_START: Final = b"\x02refs "
_NOTE: Final = re.compile(rb"\x02refs ([~0-9a-fp.: ]*)\x02")


def is_sealed(name: str) -> bool:
    return name.startswith("e")


def content_part(name: str) -> str:
    return name[1 + FLEET_DIGITS :][:CONTENT_DIGITS]


def note_of(words: Iterable[str]) -> bytes:
    joined = " ".join(dict.fromkeys(words)).encode()
    return b"%b%b\x02" % (_START, joined) if joined else b""


def split_note(data: bytes) -> tuple[bytes, bytes]:
    """Return a record without its note, and the note."""
    found = _NOTE.search(data) if _START in data else None
    return (data[: found.start()] + data[found.end() :], found[0]) if found else (data, b"")


def blobs_in(data: bytes, *, with_secrets: bool = False) -> set[str]:
    """Return the blobs that a record refers to. Those of its secrets do not outlast its run's end."""
    words = (word.partition(":")[0] for note in _NOTE.findall(data) for word in note.decode().split())
    return {word.removeprefix("~") for word in words if with_secrets or not word.startswith("~")}
