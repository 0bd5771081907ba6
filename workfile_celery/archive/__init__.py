"""Ended runs in SQL.

The mover copies ended runs to the tables, and once that has committed, removes from Redis those that are
still as it read them. A run is therefore always in Redis, in the archive, or for a moment in both. Three
rules follow:

- A reader asks Redis first and the archive second, and so cannot miss a run that moves meanwhile.
- Where both have a run, Redis is right.
- Whoever changes the tables takes the namespace's lock first (`Archive.write`), and reads Redis only under
  it, so a slow mover cannot put back what is outdated or erased. To remove a run, remove it from Redis first.

`store` reads archived runs through `Store.archive`, which `attach` sets. Importing this module does not load
SQLAlchemy; importing `tables` does.
"""

from workfile_celery.archive.archive import Archive
from workfile_celery.store import archived
from workfile_celery.store.store import Store

__all__ = ["Archive", "archive_of", "attach"]


def attach(store: Store) -> Archive | None:
    """Give the store the archive that its settings name, if they name one. Nothing is connected yet."""
    if store.archive is None and store.archive_url:
        store.archive = Archive(store, store.archive_url)
    assert store.archive is None or isinstance(store.archive, Archive)
    return store.archive


def archive_of(store: Store) -> Archive | None:
    """Return the archive, or None if the fleet has none. Raises if it has one that this process lacks."""
    if (archive := attach(store)) is None:
        archived.check_none(store)
    return archive
