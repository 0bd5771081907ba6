import uuid

import psycopg
import pytest

from tests.connectors import mariadb, postgres
from tests.support.archiving import Archiving


@pytest.fixture
def archiving(tmp_path, redis_server):
    """With SQLite. No process runs until the test starts it."""
    with Archiving(tmp_path, redis_server.url) as deployment:
        yield deployment


@pytest.fixture(scope="package")
def postgres_port():
    with postgres.running_postgres() as port:
        yield port


@pytest.fixture(scope="package")
def mariadb_port():
    with mariadb.running_mariadb() as port:
        yield port


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mariadb"))]
)
def database_url(request, tmp_path):
    """An empty database of each kind."""
    name = f"archive_{uuid.uuid4().hex}"
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/{name}"
    port = request.getfixturevalue(f"{request.param}_port")
    if request.param == "postgres":
        with psycopg.connect(postgres.url_of(port), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return postgres.url_of(port).replace("/postgres?", f"/{name}?")
    with mariadb.connect(port) as connection:
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return mariadb.url_of(port).replace("/shop?", f"/{name}?")


@pytest.fixture
def anywhere(tmp_path, redis_server, database_url):
    """As `archiving`, on each kind of database."""
    with Archiving(tmp_path, redis_server.url, database_url) as deployment:
        yield deployment
