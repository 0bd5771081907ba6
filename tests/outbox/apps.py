"""One interface over a Django project and over SQLAlchemy's sessions, so that the same cases test each."""

import asyncio
import threading
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from workfile_celery.sqlalchemy import AsyncOutbox, Outbox
from workfile_celery.sqlalchemy.table import SqlTable


class Rollback(Exception):
    pass


class App:
    """`table` is the outbox as a sweeper has it, and `sql` changes it behind the outbox's back."""

    def __init__(self, url):
        self.url = url
        self._plain = sa.create_engine(url, poolclass=sa.NullPool)
        self._plain_outbox = Outbox(self._plain)

    def sql(self, statement):
        with self._plain.begin() as connection:
            connection.execute(sa.text(statement))

    def rows(self):
        return self._plain_outbox.unsent()


class SessionApp(App):
    def __init__(self, url):
        super().__init__(url)
        self._plain_outbox.table.create(self._plain, checkfirst=True)
        self._local = threading.local()
        self._connect()

    def _connect(self):
        self.engine = sa.create_engine(self.url)
        self.outbox = Outbox(self.engine)
        self.table = SqlTable(self.outbox.table, self.engine)

    def close(self):
        self.engine.dispose()

    @contextmanager
    def transaction(self):
        with Session(self.engine) as self._local.session, self._local.session.begin():
            # Python's sqlite3 begins a transaction at the first write, and not at a savepoint.
            if self.engine.name == "sqlite":
                self._local.session.execute(self.outbox.table.delete().where(sa.false()))
            yield

    def savepoint(self):
        return self._local.session.begin_nested()

    def __getattr__(self, name):
        method = getattr(self.outbox, name)
        if name in ("retry", "discard"):
            return method
        return lambda *arguments, **options: method(self._local.session, *arguments, **options)


class AsyncSessionApp(SessionApp):
    """Its event loop has a thread of its own."""

    def _connect(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.engine = create_async_engine(self.url)
        self.outbox = AsyncOutbox(self.engine)
        self.table = SqlTable(self.outbox.table, self.engine.sync_engine)

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self):
        self.run(self.engine.dispose())
        self._loop.call_soon_threadsafe(self._loop.stop)

    @contextmanager
    def _entered(self, manager):
        entered = self.run(manager.__aenter__())
        try:
            yield entered
        except BaseException as error:
            self.run(manager.__aexit__(type(error), error, None))
            raise
        self.run(manager.__aexit__(None, None, None))

    @contextmanager
    def transaction(self):
        with self._entered(AsyncSession(self.engine)) as session, self._entered(session.begin()):
            self._local.session = session
            yield

    def savepoint(self):
        return self._entered(self._local.session.begin_nested())

    def __getattr__(self, name):
        method = super().__getattr__(name)
        return lambda *arguments, **options: self.run(method(*arguments, **options))


class DjangoApp(App):
    """It configures Django for good, so it needs a process of its own. The database `other` is SQLite."""

    def __init__(self, url, other=":memory:"):
        import django
        from django.conf import settings
        from django.core.management import call_command
        from django.db import transaction

        from workfile_celery import django as calls

        super().__init__(url)
        databases = {"default": _django_database(url), "other": _django_database(f"sqlite:///{other}")}
        settings.configure(INSTALLED_APPS=["workfile_celery.django"], DATABASES=databases, USE_TZ=True)
        django.setup()
        for alias in databases:
            call_command("migrate", database=alias, verbosity=0)
        from workfile_celery.django.table import DjangoTable

        self.table = DjangoTable("default")
        self.start, self.trigger, self.emit = calls.start, calls.trigger, calls.emit
        self.retry, self.discard = self.table.retry, self.table.discard
        self.transaction = self.savepoint = transaction.atomic

    def close(self):
        pass


def _django_database(url):
    url = sa.make_url(url)
    backend = url.get_backend_name()
    if backend == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    if backend == "mysql":
        import pymysql

        # Django asks for the version of the driver that PyMySQL stands in for.
        pymysql.version_info = (2, 2, 1, "final", 0)
        pymysql.install_as_MySQLdb()
    return {
        "ENGINE": f"django.db.backends.{backend}",
        "NAME": url.database,
        "USER": url.username,
        "HOST": url.host,
        "PORT": url.port,
        "OPTIONS": {"ssl_disabled": True} if backend == "mysql" else {},
    }


KINDS = {"session": SessionApp, "async": AsyncSessionApp, "django": DjangoApp}
