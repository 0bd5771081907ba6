"""What differs between the databases that can hold an archive."""

import sqlite3
import time
from collections.abc import Sequence
from typing import Any, Final
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, insert, make_url

from workfile_celery.errors import WorkfileError

_CONNECT_S: Final = 5
# How long a statement waits for the lock or for a silent server, and how long a silent holder keeps the lock.
_PATIENCE_S: Final = 30
# The drivers that this package's extras install.
_DRIVERS: Final = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_MYSQL: Final = {"connect_timeout": _CONNECT_S, "read_timeout": 3 * _PATIENCE_S, "write_timeout": _PATIENCE_S}
_OPTIONS: Final[dict[str, dict[str, int]]] = {
    "sqlite": {"timeout": _PATIENCE_S},
    "postgresql": {
        "connect_timeout": _CONNECT_S,
        "keepalives_idle": _CONNECT_S,
        "keepalives_interval": _CONNECT_S,
        "tcp_user_timeout": _PATIENCE_S * 1000,
    },
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def engine_for(text: str) -> Engine:
    """Return an engine, not yet connected. A refusal quotes none of the URL, which may hold a password."""
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise _refusal("is not a URL such as postgresql://user:password@host/database") from None
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    backend = url.get_backend_name()
    if backend not in _OPTIONS:
        raise _refusal("must start with postgresql://, mysql://, mariadb:// or sqlite://")
    if backend == "sqlite":
        # SQLAlchemy 2.0 leaves a path's percent-encoding, and 2.1 does not.
        path = text.partition(":///")[2].partition("?")[0]
        url = url.set(database=unquote(path, errors="surrogateescape"))
    if "@" in (url.host or "") + ("" if backend == "sqlite" else url.database or ""):
        raise _refusal("is malformed; percent-encode any of / ? # @ in its password")
    if backend == "sqlite" and ((url.database or ":memory:").endswith(":memory:") or "mode" in url.query):
        raise _refusal("must name a file, as sqlite:////var/lib/workfile/archive.sqlite does")
    options: dict[str, int | None] = {
        name: value for name, value in _OPTIONS[backend].items() if name not in url.query
    }
    if url.drivername == "postgresql+psycopg":
        # A plan that was prepared while the tables were small would read all of them later.
        options["prepare_threshold"] = None
    # Under the lock, a statement must see all that the last holder committed.
    isolation: dict[str, Any] = {} if backend == "sqlite" else {"isolation_level": "READ COMMITTED"}
    try:
        engine = create_engine(
            url, connect_args=options, pool_pre_ping=True, hide_parameters=True, **isolation
        )
    except (ImportError, exc.NoSuchModuleError) as error:
        extra = "postgres" if backend == "postgresql" else "mysql"
        raise _refusal(f"needs a driver ({error}). Install workfile-celery[{extra}]") from None
    if engine.dialect.is_async:
        raise _refusal("names a driver for asyncio. Leave the driver out, as in postgresql://")
    if backend == "sqlite":
        event.listen(engine, "connect", _set_up_sqlite)
    return engine


def address_of(url: URL) -> str:
    """Return where the database is, without the login or options."""
    server = (url.host or "") + (f":{url.port}" if url.port else "")
    return f"{url.get_backend_name()}://{server}/{url.database or ''}".encode(errors="replace").decode()


def prepare_to_write(connection: Connection) -> None:
    """See that this transaction's commit reaches the disk, and that no process keeps the lock for ever."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(
            f"SELECT set_config('lock_timeout', '{_PATIENCE_S}s', true), "
            f"set_config('idle_in_transaction_session_timeout', '{_PATIENCE_S}s', true), "
            "set_config('synchronous_commit', "
            "replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
        )


def insert_rows(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert rows that have the same columns in the same order. COPY takes half the work of INSERT."""
    if connection.dialect.driver != "psycopg":
        connection.execute(insert(table), rows)
        return
    driver: Any = connection.connection.driver_connection
    columns = ", ".join(f'"{name}"' for name in rows[0])
    with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(tuple(row.values()))


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    # An erased run must not stay in the file's free pages.
    connection.execute("PRAGMA secure_delete = ON")
    give_up_at = time.monotonic() + _PATIENCE_S
    while True:
        try:
            # So that readers do not wait for the mover. Of all statements, this one ignores the timeout.
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _refusal(problem: str) -> WorkfileError:
    return WorkfileError("project.settings", f"WORKFILE_ARCHIVE_URL {problem}.")
