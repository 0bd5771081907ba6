"""A blob store in a folder, with a clock that the test moves."""

import functools
import hashlib
from unittest import mock

from tests.triggers import support
from workfile_celery.store.blobs import notes
from workfile_celery.store.blobs.sweeping import Sweeper

THRESHOLD = 2048
MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def large(seed, size=5000):
    """Text that shares nothing with that of another seed."""
    return hashlib.shake_128(str(seed).encode()).hexdigest(size // 2)


def blobs_under(folder):
    return sorted(path for path in folder.rglob("*") if notes.KEY.fullmatch(path.name))


class Clocked(support.ClockedDeployment):
    def __init__(self, root, redis_url, config=""):
        self.folder = root / "blobs"
        with_blobs = functools.partial(support.Store, blob_url=str(self.folder), blob_threshold=THRESHOLD)
        with mock.patch.object(support, "Store", with_blobs):
            super().__init__(root, redis_url, config)
        self.in_archive = set()
        self.sweeper = Sweeper(self.store, self.in_archive.intersection, lambda: self._steady_s)
        self._steady_s = 0

    def blobs(self):
        return [path.name for path in blobs_under(self.folder)]

    def holds(self, text):
        return any(text.encode() in path.read_bytes() for path in blobs_under(self.folder))

    def sweep(self, after_ms=0):
        """Let the time pass, and then a minute in which a beat sweeps."""
        self.advance(after_ms)
        for _ in range(6):
            self._steady_s += 10
            self.advance(10_000)
            while self.sweeper.sweep():
                pass

    def bookkeeping(self):
        return {key for key in self.stored_keys() if "blob" in key} - {"blob-store"}
