"""Files that were uploaded through the API, by the random ids with which their senders name them."""

import hashlib
import secrets
from typing import Final

from workfile_celery.plan.typed import FileText
from workfile_celery.store.store import Store

# An hour less than the blob store keeps an upload.
KEPT_MS: Final = 23 * 3_600_000


def remember(store: Store, owner: str, file: FileText) -> str:
    """Return an id that only `owner` can use."""
    id = f"upload_{secrets.token_hex(16)}"
    store.write("SET", _key(store, owner, id), file.stored(), "PX", str(KEPT_MS))
    return id


def recall(store: Store, owner: str, id: str) -> FileText | None:
    stored = store.command("GET", _key(store, owner, id))
    return FileText.restore(stored.decode()) if stored else None


def _key(store: Store, owner: str, id: str) -> str:
    return store.keys("upload", hashlib.sha256(f"{owner} {id}".encode(errors="replace")).hexdigest())
