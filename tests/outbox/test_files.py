"""The files that rows refer to, which the blob store's sweeper must leave."""

import functools
from contextlib import closing

import pytest

from tests.outbox.test_recovery import states, unsent
from tests.store.blobs.support import DAY, blobs_under
from workfile_celery.client import files
from workfile_celery.outbox import keeping, sweep
from workfile_celery.runtime.files import StoredContents
from workfile_celery.store.blobs.sweeping import Sweeper
from workfile_celery.store.store import Store


class Disk:
    """A blob store with one upload in it."""

    def __init__(self, shop, folder):
        self._folder = folder
        shop.restart(blob_url=str(folder))
        settings = shop.session.settings
        self._store = functools.partial(
            Store, settings.redis_url, settings.namespace, settings.secret_key, blob_url=str(folder)
        )
        with closing(self._store()) as store:
            self.file = files.store(StoredContents(store), b"a,b\n", "a.csv")

    def _age(self, store, days):
        """Have the days pass for every pin."""
        for path in blobs_under(self._folder):
            key = store.keys("blob", path.name)
            for field, until_ms in store.redis.hgetall(key).items():
                if field.startswith(b"pin "):
                    store.redis.hset(key, field, int(until_ms) - int(days * DAY))
            store.redis.hset(key, "touched", 0)
            store.redis.zadd(store.keys("blobs_due"), {path.name: 0})

    def is_kept_after(self, days):
        with closing(self._store()) as store:
            seconds = iter(range(0, 60, 10))
            sweeper = Sweeper(store, None, lambda: next(seconds))
            self._age(store, days)
            for _ in range(6):
                self._age(store, 0)
                sweeper.sweep()
        return bool(blobs_under(self._folder))


@pytest.fixture
def disk(app, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(keeping, "RENEWED_EVERY_S", 0)
    return Disk(shop, tmp_path / "blobs")


def test_a_refused_row_keeps_its_file_for_as_long_as_it_stays(app, disk):
    with unsent(app):
        row = app.start("absent", {"value": disk.file})
    for _ in range(3):
        sweep()
        assert disk.is_kept_after(days=6)
    assert [state for state, _ in states(app)] == ["refused"]
    app.table.apart(lambda table: table.discard(row))
    sweep()
    assert not disk.is_kept_after(days=2)


def test_a_row_that_is_sent_leaves_its_file_to_its_run(app, shop, disk):
    with unsent(app):
        app.start("anything", {"value": disk.file})
    assert sweep() == 1
    assert disk.is_kept_after(days=2)
    shop.let_retention_pass()
    assert not disk.is_kept_after(days=6)


def test_a_new_row_keeps_a_file_whose_upload_is_about_to_lapse(app, disk):
    assert disk.is_kept_after(days=0.9)
    with app.transaction():
        app.start("anything", {"value": disk.file})
        assert disk.is_kept_after(days=6)
