"""Connections in a worker: not shared across a fork, and not kept once the server has dropped them."""

import psycopg
import pytest

from tests.connectors.postgres import running_postgres, url_of
from tests.support.waiting import wait_until
from tests.worker.hosting.support import POOLS, each, run, start_worker, team

pytestmark = pytest.mark.slow

SELECT = "select {n}, pg_backend_pid(), pg_sleep(0.05)"
DJANGO_ACTIONS = f"""
    import asyncio
    from asgiref.sync import sync_to_async
    from django.contrib.contenttypes.models import ContentType
    from django.db import connection

    def ask(n):
        with connection.cursor() as cursor:
            cursor.execute(f"{SELECT}")
            return cursor.fetchone()[0]

    ask(0)

    @app.action
    def plain(ctx: Context, n: int) -> int:
        return ask(n)

    @app.action
    async def awaited(ctx: Context, n: int) -> int:
        return await sync_to_async(ask)(n)

    @app.action
    async def threaded(ctx: Context, n: int) -> int:
        return await asyncio.to_thread(ask, n)
    """
NUMBERS = list(range(12))


@pytest.fixture(scope="module")
def port():
    with running_postgres() as port:
        yield port


def settings(port, options=None):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "test"}
    database |= {"HOST": "127.0.0.1", "PORT": port, **(options or {"CONN_MAX_AGE": None})}
    return f"INSTALLED_APPS = ['django.contrib.contenttypes']\nDATABASES = {{'default': {database}}}"


def alchemy_url(port):
    return url_of(port).replace("postgresql", "postgresql+psycopg", 1)


def drop_connections(port):
    """As a restart of the server does."""
    others = "backend_type = 'client backend' and pid <> pg_backend_pid()"
    with psycopg.connect(url_of(port)) as connection:
        connection.execute(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where {others}")


@pytest.mark.parametrize("pool", POOLS)
def test_each_step_gets_its_own_rows_before_and_after_the_server_drops_everyone(
    tmp_path, redis_server, port, pool
):
    files, env = {"settings.py": settings(port)}, {"DJANGO_SETTINGS_MODULE": "settings"}
    with team(tmp_path, redis_server, DJANGO_ACTIONS, files, env=env) as deployment:
        worker = start_worker(deployment, pool)
        for _ in range(2):
            for action in ["plain"] if pool == "gevent" else ["plain", "awaited", "threaded"]:
                assert each(deployment, action) == NUMBERS
            drop_connections(port)
        assert "left a connection" not in worker.log()


def test_gevent_leaves_an_async_action_for_a_pool_where_django_allows_it(tmp_path, redis_server, port):
    files, env = {"settings.py": settings(port)}, {"DJANGO_SETTINGS_MODULE": "settings"}
    with team(tmp_path, redis_server, DJANGO_ACTIONS, files, env=env) as deployment:
        start_worker(deployment, "gevent")
        id = deployment.json("run", deployment.write("steps: [{a: {app.awaited: {n: 1}}}]"), "--detach")["id"]
        wait_until(lambda: "Use --pool prefork" in deployment.cli("show", id).stdout)
        assert each(deployment, "plain") == NUMBERS


def test_the_named_app_may_be_what_names_the_settings(tmp_path, redis_server, port):
    files = {
        "saas/__init__.py": "",
        "saas/settings.py": settings(port),
        "saas/celery.py": """
            import os
            from celery import Celery
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "saas.settings")
            app = Celery("saas")
            app.config_from_object("django.conf:settings", namespace="CELERY")
            app.autodiscover_tasks()
            """,
    }
    with team(tmp_path, redis_server, DJANGO_ACTIONS, files, config='celery_app = "saas"') as deployment:
        deployment.start_worker(concurrency=3)
        assert each(deployment, "plain") == NUMBERS


def test_an_sqlalchemy_engine_that_was_used_at_import_needs_no_hook(tmp_path, redis_server, port):
    actions = f"""
    import sqlalchemy
    engine = sqlalchemy.create_engine({alchemy_url(port)!r})

    @app.action
    def ask(ctx: Context, n: int) -> list[int]:
        with engine.connect() as connection:
            return list(connection.exec_driver_sql(f"{SELECT}").one()[:2])

    ask(None, 0)
    """
    with team(tmp_path, redis_server, actions) as deployment:
        worker = deployment.start_worker(concurrency=3)
        numbers, backends = zip(*each(deployment, "ask"), strict=True)
        assert list(numbers) == NUMBERS and len(set(backends)) > 1
        assert "left a connection" not in worker.log()


BARE_CONNECTION = f"""
    import psycopg
    connection = psycopg.connect(URL, autocommit=True)

    @app.action(effect="read")
    def ask(ctx: Context, n: int) -> int:
        return connection.execute(f"{SELECT}").fetchone()[0]
    """


def test_a_bare_connection_from_import_fails_in_a_fork_and_the_log_says_why(tmp_path, redis_server, port):
    with team(tmp_path, redis_server, BARE_CONNECTION.replace("URL", repr(url_of(port)))) as deployment:
        worker = deployment.start_worker(concurrency=3)
        ended = run(deployment, "steps: [{a: {app.ask: {n: 1}, retry: {attempts: 1}}}]")
        assert "OperationalError" in ended["error"]["message"]
        wait_until(lambda: f"left a connection to 127.0.0.1:{port} open" in worker.log())


@pytest.mark.parametrize(("pool", "concurrency"), [("prefork", 1), ("threads", 3)])
def test_a_bare_connection_is_kept_where_one_process_uses_it(tmp_path, redis_server, port, pool, concurrency):
    with team(tmp_path, redis_server, BARE_CONNECTION.replace("URL", repr(url_of(port)))) as deployment:
        deployment.start_worker(concurrency, pool)
        assert each(deployment, "ask") == NUMBERS


def test_a_start_hook_gives_each_process_a_bare_connection_of_its_own(tmp_path, redis_server, port):
    hook = """
    @app.on_process_start
    def connect():
        global connection
        connection = psycopg.connect(URL, autocommit=True)
    """
    actions = (BARE_CONNECTION + hook).replace("URL", repr(url_of(port)))
    with team(tmp_path, redis_server, actions) as deployment:
        deployment.start_worker(concurrency=3)
        assert each(deployment, "ask") == NUMBERS


@pytest.mark.parametrize(
    ("connect", "answers"),
    [
        ("connection = psycopg.connect(URL, autocommit=True)\n    query = connection.execute", False),
        (
            "engine = sqlalchemy.create_engine(ALCHEMY_URL, isolation_level='AUTOCOMMIT')\n"
            "    query = lambda text: engine.connect().exec_driver_sql(text)",
            True,
        ),
    ],
    ids=["bare", "sqlalchemy"],
)
def test_the_successor_of_a_sole_process_does_not_read_the_reply_that_it_left(
    tmp_path, redis_server, port, connect, answers
):
    actions = f"""
    import os, threading, psycopg, sqlalchemy
    URL, ALCHEMY_URL = {url_of(port)!r}, {alchemy_url(port)!r}
    {connect}
    query("select 0").fetchone()

    @app.action
    def die(ctx: Context) -> None:
        threading.Timer(0.5, os._exit, [1]).start()
        query("select -1, pg_sleep(1.5)")

    @app.action(effect="read")
    def ask(ctx: Context) -> int:
        return query("select 7").fetchone()[0]
    """
    with team(tmp_path, redis_server, actions) as deployment:
        worker = deployment.start_worker(concurrency=1)
        deployment.json("run", deployment.write("steps: [{a: {app.die: null}}]"), "--detach")
        wait_until(lambda: "exitcode 1" in worker.log())
        ended = run(
            deployment, "steps: [{a: {app.ask: null, retry: {attempts: 1}}}]\noutputs: {a: '{{ a }}'}"
        )
        if answers:
            assert ended["outputs"] == {"a": 7}
        else:
            assert ended["status"] == "failed" and "OperationalError" in ended["error"]["message"]
        assert ("left a connection" in worker.log()) is not answers


def test_a_session_that_queried_at_import_works_from_the_first_attempt(tmp_path, redis_server, port):
    actions = f"""
    from sqlalchemy import create_engine, orm, text

    class Base(orm.DeclarativeBase): ...

    class Database(Base):
        __tablename__ = "pg_database"
        datname: orm.Mapped[str] = orm.mapped_column(primary_key=True)
        datallowconn: orm.Mapped[bool]

    Session = orm.scoped_session(orm.sessionmaker(create_engine({alchemy_url(port)!r})))
    LOADED = Session.get(Database, "postgres")

    @app.action(effect="read")
    def ask(ctx: Context, n: int) -> int:
        assert LOADED in Session and vars(LOADED)["datallowconn"]
        return Session.scalar(text(f"{SELECT}"))
    """
    with team(tmp_path, redis_server, actions) as deployment:
        worker = deployment.start_worker(concurrency=3)
        assert each(deployment, "ask") == NUMBERS
        assert "left a connection" not in worker.log()
