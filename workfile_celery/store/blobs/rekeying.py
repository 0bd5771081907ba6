"""Encrypting blobs again, under the current secret key."""

from typing import NamedTuple

from workfile_celery.errors import WorkfileError
from workfile_celery.store.store import Store


class Rekeyed(NamedTuple):
    """`unreadable` names the blobs that are damaged, or under a key that this process lacks."""

    rewritten: int
    unreadable: list[str]


def rekey_blobs(store: Store) -> Rekeyed:
    """Rewrite, under the same name, each blob that an earlier key encrypted. It is safe to repeat."""
    blobs, rewritten, unreadable = store.blobs, 0, list[str]()
    if not (blobs.is_configured or blobs.ledger.fleet()):
        return Rekeyed(0, [])
    blobs.check()
    for name in blobs.sealed_names():
        try:
            rewritten += blobs.rewrite(name)
        except WorkfileError as refusal:
            if refusal.code in ("deployment.secret_key", "blob.corrupt"):
                unreadable.append(name)
            elif refusal.code != "blob.missing":
                raise
    return Rekeyed(rewritten, unreadable)
