"""A deployment whose process can be given other keys, and dumps of all that a deployment stores."""

import contextlib
import zlib
from dataclasses import replace

import sqlalchemy

from tests.support.fleet import SECRET_KEY as OLD
from tests.triggers.support import ClockedDeployment
from workfile_celery.client import rekeying
from workfile_celery.client.session import Session
from workfile_celery.runtime.clock import Clock
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store.store import Store

NEW = "the new key, with spaces and a comma: 0123456789"
BOTH = {"WORKFILE_SECRET_KEY": NEW, "WORKFILE_EARLIER_SECRET_KEY": OLD}


class Rotating(ClockedDeployment):
    def __init__(self, root, redis_url):
        super().__init__(root, redis_url)
        self._first, self._others = self.session, {}

    def use(self, key, *earlier):
        """Go on as the process that has these keys."""
        if (key, earlier) not in self._others:
            first = self._first
            store = Store(
                first.settings.redis_url,
                self.namespace,
                key,
                earlier_keys=earlier,
                overrides=first.store._overrides,
            )
            runtime = Runtime(store, 15_000, first.project.retention, Clock(store, lambda: 0.0))
            kind = type("WithKeys", (Session,), {"runtime": runtime})
            self._others[key, earlier] = kind(replace(first.settings, secret_key=key), first.project)
        self.session = self._others[key, earlier]
        self.skip(0)
        return self

    def rekey(self, **options):
        return rekeying.rekey(self.session, **options)

    def rotate(self):
        """Replace the key, and go on without the old one."""
        outcome = self.use(NEW, OLD).rekey()
        self.use(NEW)
        return outcome

    def close(self):
        for session in self._others.values():
            session.store.close()
        self.session = self._first
        super().close()


def _with_inflated(data):
    """Return the bytes, and what any deflated stream at their start holds."""
    for start in range(min(len(data), 24)):
        with contextlib.suppress(zlib.error):
            return data + zlib.decompress(data[start:])
    return data


def dump_of_archive(url):
    engine, tables = sqlalchemy.create_engine(url), sqlalchemy.MetaData()
    with engine.connect() as connection:
        tables.reflect(connection)
        cells = [
            cell
            for table in tables.sorted_tables
            for row in connection.execute(table.select())
            for cell in row
        ]
    engine.dispose()
    return repr([_with_inflated(cell) if isinstance(cell, bytes) else cell for cell in cells])


def dump_of_files(paths):
    return repr([_with_inflated(path.read_bytes()) for path in paths if path.is_file()])
