"""One transaction on a pooled engine, and what each failure of it means."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from sqlalchemy import exc

from workfile_celery.sdk import ActionError, UnknownOutcome, project_folder
from workfile_connectors import extras
from workfile_connectors.sql.connection import SqlConnection

# By SQLSTATE, or by the name of SQLite's result code.
_CODES = {
    "40001": "sql.conflict",
    "40P01": "sql.conflict",
    "55P03": "sql.conflict",
    "SQLITE_BUSY": "sql.conflict",
    "SQLITE_LOCKED": "sql.conflict",
    "57014": "sql.timeout",
    "SQLITE_INTERRUPT": "sql.timeout",
    "25006": "sql.read_only",
    "SQLITE_READONLY": "sql.read_only",
}
_SQLITE_STEPS_BETWEEN_CHECKS = 100_000
_engines: dict[tuple[sa.URL, float], sa.Engine] = {}


def _leave_to_parent() -> None:
    for engine in _engines.values():
        engine.dispose(close=False)


os.register_at_fork(after_in_child=_leave_to_parent)


def _url(text: str) -> sa.URL:
    url = sa.make_url(text.strip())
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database and not url.database.startswith((":", "file:")):
        return url.set(database=str(project_folder() / url.database))
    return url


def _new_engine(url: sa.URL, timeout_s: float) -> sa.Engine:
    if url.get_backend_name() == "sqlite":
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": timeout_s})
    options: dict[str, int | None] = {}
    if url.drivername == "postgresql+psycopg":
        extras.require("sql", "psycopg", "postgres")
        # Keepalives notice a server that has vanished. A prepared statement breaks when its table changes.
        usual = {"connect_timeout": math.ceil(timeout_s), "keepalives_idle": 30, "keepalives_interval": 10}
        options = {name: value for name, value in usual.items() if name not in url.query}
        options["prepare_threshold"] = None
    # The worker's own concurrency bounds the pool. The ping keeps a stale connection from failing a step.
    return sa.create_engine(url, pool_pre_ping=True, max_overflow=-1, connect_args=options)


def _connect(connection: SqlConnection) -> sa.Connection:
    try:
        key = _url(connection.url), connection.timeout.total_seconds()
        if key not in _engines:
            _engines[key] = _new_engine(*key)
    except ImportError as error:
        message = f"The connection's url needs the driver {error.name}. Install it on each worker."
        raise ActionError("sql.not_installed", message) from None
    except (exc.ArgumentError, ValueError):
        raise ActionError(
            "sql.connect", "The connection's url is not a database URL that SQLAlchemy knows."
        ) from None
    try:
        return _engines[key].connect()
    except exc.DBAPIError as error:
        raise ActionError("sql.connect", f"Cannot connect to the database: {_cause(error)}", True) from None


def _begin(database: sa.Connection, timeout_s: float, writes: bool) -> None:
    run = database.exec_driver_sql
    if database.dialect.name == "postgresql":
        read_only = "" if writes else "; SET TRANSACTION READ ONLY"
        run(f"SET LOCAL statement_timeout = {math.ceil(timeout_s * 1000)}{read_only}")
    elif database.dialect.name == "sqlite":
        deadline_s = time.monotonic() + timeout_s
        run("PRAGMA foreign_keys = ON" if writes else "PRAGMA query_only = ON")
        # The driver would begin only at some statements. A lock taken late fails without waiting.
        run("BEGIN IMMEDIATE" if writes else "BEGIN")
        # An interruption that is raised inside the handler also aborts the statement, as a timeout.
        database.connection.set_progress_handler(
            lambda: time.monotonic() > deadline_s, _SQLITE_STEPS_BETWEEN_CHECKS
        )


@contextmanager
def transaction(connection: SqlConnection, *, writes: bool) -> Iterator[sa.Connection]:
    """Commits only if it `writes`, and its block ends without an error."""
    database = _connect(connection)
    # Elsewhere a statement may commit by itself, as MySQL's DDL does.
    may_have_committed = writes and database.dialect.name not in ("postgresql", "sqlite")
    try:
        _begin(database, connection.timeout.total_seconds(), writes)
        yield database
        if writes:
            may_have_committed = True
            database.commit()
    except exc.DBAPIError as error:
        if error.connection_invalidated and may_have_committed:
            raise UnknownOutcome(
                "The database's reply was lost. The transaction may have committed."
            ) from None
        raise _failure(error) from None
    except (exc.StatementError, OverflowError, UnicodeError) as error:
        raise ActionError(
            "sql.statement", f"A value cannot be sent to the database: {_cause(error)}"
        ) from None
    finally:
        with suppress(exc.SQLAlchemyError):
            database.close()


def _cause(error: Exception) -> str:
    """Its first line. The rest quotes the statement, its parameters or a row."""
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


def _failure(error: exc.DBAPIError) -> ActionError:
    if error.connection_invalidated:
        return ActionError(
            "sql.network", "The connection to the database was lost. Nothing was changed.", True
        )
    state = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", None) or ""
    usual = "sql.constraint" if isinstance(error, exc.IntegrityError) else "sql.statement"
    code = _CODES.get("_".join(state.split("_")[:2]), usual)
    advice = " sql.query only reads; write with sql.execute." if code == "sql.read_only" else ""
    constraint = getattr(getattr(error.orig, "diag", None), "constraint_name", None)
    return ActionError(
        code,
        f"The database refused: {_cause(error).rstrip('.')}.{advice}",
        retryable=code in ("sql.conflict", "sql.timeout"),
        details={"state": state or None, "constraint": constraint},
    )
