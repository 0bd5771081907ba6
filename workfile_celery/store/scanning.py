"""Walking all the keys of one kind, for the rare commands that must reach what no index lists."""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from workfile_celery.store.keys import LAYOUT
from workfile_celery.store.store import Store

Kind: TypeAlias = Literal["hash", "list"]
_EXAMINED_AT_ONCE: Final = 2_000


def keys_of(store: Store, name: str, kind: Kind) -> Iterator[list[str]]:
    """Yield pages of the keys that fit this name in `LAYOUT`. A key may come twice."""
    pattern, cursor = store.keys(name, *"*" * LAYOUT[name].count("{}")), b"0"
    while True:
        cursor, found = store.command(
            "SCAN", cursor, "MATCH", pattern, "COUNT", _EXAMINED_AT_ONCE, "TYPE", kind
        )
        if found:
            yield [key.decode() for key in found]
        if cursor == b"0":
            return


def fields_of(store: Store, key: str, count: int) -> Iterator[dict[bytes, bytes]]:
    """Yield a hash in pages of about `count` fields."""
    cursor = b"0"
    while True:
        cursor, flat = store.command("HSCAN", key, cursor, "COUNT", count)
        yield dict(zip(flat[::2], flat[1::2], strict=True))
        if cursor == b"0":
            return
