"""Reading what lies beside runs and may hold the same data: events, dead letters, notifications, receipts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workfile_celery.store import dead_letters, scanning
from workfile_celery.store.store import Store
from workfile_celery.store.versioning import is_newer, stamp_of, unstamped


class Trace(NamedTuple):
    """A packed record. `note` is a letter's entry, or a notification's run. A newer format has no trace."""

    id: str
    data: bytes
    sealed: bytes | None
    note: str | None = None


class ReceiptText(NamedTuple):
    """What a receipt leads to, and the two fields of it that a sender's data can reach."""

    number: str
    run: str | None
    first: str | None
    event: str | None
    id: str | None
    reason: str | None


def events(store: Store) -> Iterator[Trace]:
    """Yield the events of the log."""
    for keys in scanning.keys_of(store, "event", "hash"):
        yield from _traces(store, keys, "data", "")


def letters(store: Store, workflow_id: str) -> Iterator[Trace]:
    keys = [store.keys("dead_letter", number) for number in dead_letters.numbers(store, workflow_id)]
    return _traces(store, keys, "event", "entry")


def notifications(store: Store) -> Iterator[Trace]:
    for keys in scanning.keys_of(store, "notification", "hash"):
        yield from _traces(store, keys, "data", "run_id")


def waiting_events(store: Store) -> Iterator[Trace]:
    """Yield the events that are kept for admission, or wait in a batch or a burst."""
    for page in scanning.listed_events(store, "intake"):
        for each in (each for each in page if not is_newer(stamp_of(each.data))):
            yield Trace(each.number, unstamped(each.data, "A kept event"), each.sealed or None)
    for page in scanning.listed_events(store, "group_events"):
        yield from (Trace(each.number, each.data, each.sealed or None) for each in page if each.number)


def receipts(store: Store) -> Iterator[ReceiptText]:
    for keys in scanning.keys_of(store, "receipt", "hash"):
        for number, fields in _rows(store, keys, ReceiptText._fields[1:]):
            yield ReceiptText(number, *(field.decode() if field else None for field in fields))


def _traces(store: Store, keys: list[str], record: str, note: str) -> Iterator[Trace]:
    for id, (data, sealed, noted) in _rows(store, keys, (record, "sealed", note)):
        yield Trace(id, data or b"", sealed or None, noted.decode() if noted else None)


def _rows(store: Store, keys: list[str], fields: Sequence[str]) -> Iterator[tuple[str, list[bytes | None]]]:
    for rows in scanning.rows_of(store, keys, fields):
        yield from ((key.rpartition(":")[2], values) for key, values in rows)
