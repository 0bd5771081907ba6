"""Finding every encrypted value in Redis, and replacing it where it lies.

Scripts copy an event's ciphertext onwards: from the log to an intake, a group, a dead letter or a run. The
kinds are walked in that order, so a copy is either made from a value that was replaced, or is met later.
"""

from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple

from workfile_celery.store import scanning
from workfile_celery.store.admit import in_pieces
from workfile_celery.store.codec import Packed, seal_of
from workfile_celery.store.store import Store

STAGES_OF_A_POLL: Final = ("staged_poll", "arrival")
_FIELDS_AT_ONCE: Final = 20
_OF_CHECKPOINT: Final = b"sealed|"


class Sealed(NamedTuple):
    """One record's encrypted values. `place` is a field of the hash at `key`, or an index of the list."""

    key: str
    place: str | int
    seal: bytes
    values: bytes


def everything(store: Store) -> Iterator[tuple[str, list[Sealed]]]:
    """Yield pages of encrypted values, each with the plural noun for what holds them."""
    walks = {
        "deployments": _in_hashes(store, "version", "record"),
        "cursors": _in_hashes(store, "source", "cursor"),
        "events": _in_hashes(store, "event", "data"),
        "kept events": _in_lists(store, "intake"),
        "batched events": _in_lists(store, "group_events"),
        "dead letters": _in_hashes(store, "dead_letter", "event"),
        "notifications": _in_hashes(store, "notification", "data"),
        "checkpoints": _in_checkpoints(store),
        "runs": _in_runs(store),
    }
    return ((noun, page) for noun, walk in walks.items() for page in walk if page)


def replace(store: Store, changes: Sequence[tuple[Sealed, bytes]]) -> int:
    """Give each the new ciphertext, unless it has changed or gone meanwhile. Returns how many had not."""
    replaced = 0
    for piece in in_pieces(changes, lambda change: 2 * len(change[1])):
        swaps = [
            {
                "key": old.key,
                "field" if isinstance(old.place, str) else "index": old.place,
                "values": Packed(old.values, new),
            }
            for old, new in piece
        ]
        replaced += store.replicated("any", "reseal", swaps=swaps)
    return replaced


def large_polls(store: Store, stage: str) -> set[str]:
    """Return the keys of the polls that are on their way to an intake, in which `everything` finds them."""
    return set(scanning.each_key(store, stage, "list"))


def _in_hashes(store: Store, name: str, field: str) -> Iterator[list[Sealed]]:
    for keys in scanning.keys_of(store, name, "hash"):
        for rows in scanning.rows_of(store, keys, (field, "sealed")):
            yield [
                Sealed(key, "sealed", _seal(data), values) for key, (data, values) in rows if data and values
            ]


def _in_lists(store: Store, name: Literal["intake", "group_events"]) -> Iterator[list[Sealed]]:
    for page in scanning.listed_events(store, name):
        yield [Sealed(each.key, each.position, _seal(each.data), each.sealed) for each in page if each.sealed]


def _in_checkpoints(store: Store) -> Iterator[list[Sealed]]:
    for key in scanning.each_key(store, "checkpoints", "hash"):
        for fields in scanning.fields_of(store, key, _FIELDS_AT_ONCE):
            for field in [field for field in fields if field.startswith(_OF_CHECKPOINT) and fields[field]]:
                # Together, for a later checkpoint has another seal.
                record, values = store.command("HMGET", key, field.removeprefix(_OF_CHECKPOINT), field)
                yield [Sealed(key, field.decode(), _seal(record), values)] if values else []


def _in_runs(store: Store) -> Iterator[list[Sealed]]:
    for key in scanning.each_key(store, "secrets", "hash"):
        for fields in scanning.fields_of(store, key, _FIELDS_AT_ONCE):
            yield [Sealed(key, seal.decode(), seal, values) for seal, values in fields.items()]


def _seal(record: bytes) -> bytes:
    """A kept event has its format in front."""
    return (seal_of(record.lstrip(b"0123456789 ")) or "").encode()
