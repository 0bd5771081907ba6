"""Encrypting blobs again, under the current secret key."""

from typing import NamedTuple

from workfile_celery.errors import WorkfileError
from workfile_celery.store.store import Store


class Rekeyed(NamedTuple):
    """How many blobs were under an earlier key, and which fit no key or are damaged."""

    earlier: int
    unreadable: list[str]


def rekey_blobs(store: Store, *, rewrites: bool) -> Rekeyed:
    """Find the blobs that an earlier key encrypted, and if it `rewrites`, encrypt them again in place."""
    blobs, earlier, unreadable = store.blobs, 0, list[str]()
    if blobs.ledger.fleet():
        blobs.check()
    elif not blobs.is_configured:
        return Rekeyed(0, [])
    for name in blobs.sealed_names():
        try:
            if blobs.has_earlier_key(name):
                if rewrites:
                    blobs.rewrite(name)
                earlier += 1
        except WorkfileError as refusal:
            if refusal.code in ("deployment.secret_key", "blob.corrupt"):
                unreadable.append(name)
            elif refusal.code != "blob.missing":
                raise
    return Rekeyed(earlier, unreadable)
