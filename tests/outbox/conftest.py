"""`app` is each kind of application on each database. For Django, see test_django.py."""

import os
from dataclasses import replace

import pytest

from tests.connectors import mariadb, postgres
from tests.outbox.apps import KINDS
from tests.outbox.shop import Shop
from workfile_celery.client.session import Session
from workfile_celery.outbox import process, relay
from workfile_celery.project.settings import Settings

_DJANGO_ON = os.environ.get("OUTBOX_TESTS_DJANGO")
_SLOW = ("session-postgres", "session-mariadb", "async-postgres")
_APPS = ["session-sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in _SLOW)]


@pytest.fixture(scope="session")
def sqlite_url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('outbox')}/shop.db"


@pytest.fixture(scope="session")
def postgres_url():
    with postgres.running_postgres() as port:
        yield postgres.url_of(port).replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture(scope="session")
def mariadb_url():
    with mariadb.running_mariadb() as port:
        with mariadb.connect(port) as connection:
            connection.cursor().execute("CREATE DATABASE shop")
        yield mariadb.url_of(port).replace("mysql:", "mysql+pymysql:")


@pytest.fixture(scope="session", params=[f"django-{_DJANGO_ON}"] if _DJANGO_ON else _APPS)
def _app(request, tmp_path_factory):
    kind, database = request.param.split("-")
    others = [tmp_path_factory.mktemp("outbox") / "other.db"] if kind == "django" else []
    app = KINDS[kind](request.getfixturevalue(f"{database}_url"), *others)
    app.kind, app.database = kind, database
    yield app
    app.close()


@pytest.fixture
def app(_app, shop):
    _app.sql("DELETE FROM workfile_outbox")
    process.tables.clear()
    process.register(_app.table)
    return _app


@pytest.fixture
def shop(alone, monkeypatch):
    """The workflows on a Redis of their own, with no worker, and a relay that only sweeps when asked to."""
    # A loaded machine must not be taken for an outage.
    monkeypatch.setattr(relay, "PATIENCE_S", 30)
    monkeypatch.setattr(relay, "SENDING_S", 30)
    monkeypatch.setattr(relay, "WRITER_REST_S", 3600)
    monkeypatch.setattr(process, "relay", None)
    shop = Shop(alone)

    def restart(**changes):
        """Begin again as a new process would, perhaps with other settings."""
        if process.relay:
            process.relay.close()
        settings = replace(Settings.from_environment(alone.env), **changes)
        process.relay = relay.Relay(process.tables, lambda: Session(settings, alone.session.project))

    shop.restart = restart
    restart()
    yield shop
    process.relay.close()
    process.tables.clear()
