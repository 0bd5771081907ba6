"""Walking all the keys of one kind, for the rare commands that must reach what no index lists."""

from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

from workfile_celery.store.keys import LAYOUT
from workfile_celery.store.store import Store

Kind: TypeAlias = Literal["hash", "list", "string"]
_EXAMINED_AT_ONCE: Final = 2_000
_READ_AT_ONCE: Final = 200
# How many elements an event takes in each kind of list.
_WIDTHS: Final = {"intake": 4, "group_events": 3}


class Listed(NamedTuple):
    """An event of an intake or a group, whose `sealed` part was at `position` when it was read."""

    key: str
    position: int
    number: str
    data: bytes
    sealed: bytes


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


def each_key(store: Store, name: str, kind: Kind) -> Iterator[str]:
    return (key for page in keys_of(store, name, kind) for key in page)


def rows_of(
    store: Store, keys: Sequence[str], fields: Sequence[str]
) -> Iterator[list[tuple[str, list[bytes | None]]]]:
    """Yield pages of the hashes with these fields' values, without those that a later release wrote."""
    at = 0
    while at < len(keys):
        done, rows = store.script("read_fields", keys=keys[at : at + _READ_AT_ONCE], fields=fields)
        yield [(key.decode(), values) for key, values in rows]
        at += done


def listed_events(store: Store, name: Literal["intake", "group_events"]) -> Iterator[list[Listed]]:
    """Yield pages of the events in every list of that name. A page is of one list, the latest first."""
    width = _WIDTHS[name]
    for key in each_key(store, name, "list"):
        before = None
        while before != 0:
            before, rows = store.script("read_listed", list=key, width=width, before=before)
            last = before + width * len(rows) - 1
            yield [
                Listed(key, last - width * position, number.decode(), data, sealed)
                for position, (number, data, sealed) in enumerate(rows)
            ]
