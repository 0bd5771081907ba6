"""One transaction on a pooled engine, and what each failure of it means."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from workfile_celery.sdk import ActionError, UnknownOutcome, ascii_host
from workfile_connectors.sql import values
from workfile_connectors.sql.connection import SqlConnection
from workfile_connectors.sql.dialects import dialect_of
from workfile_connectors.sql.dialects.base import ONLY_READS, Dialect, first_line
from workfile_connectors.sql.parameters import Pieces, fill, for_driver
from workfile_connectors.sql.statement import Statement, faults, parse

_engines: dict[tuple[sa.URL, float], sa.Engine] = {}


def _leave_to_parent() -> None:
    for engine in _engines.values():
        engine.dispose(close=False)


os.register_at_fork(after_in_child=_leave_to_parent)


@dataclass(frozen=True)
class Transaction:
    database: sa.Connection
    dialect: Dialect
    writes: bool

    def prepare(self, sql: str, params: Mapping[str, Any]) -> tuple[Statement, Pieces]:
        """Check a user's SQL text as this database reads it, and bind its parameters."""
        statement = parse(sql, self.dialect.syntax(self.database))
        for _, problem in faults(statement, params, reads=not self.writes):
            raise ActionError("sql.request", problem)
        if not self.writes:
            self.dialect.check_read(statement)
        else:
            self.dialect.before_write(self.database, statement)
        pieces = fill(statement, values.from_workflow(params), self.dialect.lists)
        return statement, self.dialect.encode(self.database, pieces)

    def run(self, pieces: Pieces, *, streams: bool = False) -> sa.CursorResult[Any]:
        text, parameters = for_driver(pieces, self.database.dialect.paramstyle)
        return self.database.exec_driver_sql(text, parameters, {"stream_results": streams})


def _connect(connection: SqlConnection) -> tuple[sa.Connection, Dialect]:
    try:
        url = sa.make_url(connection.url.strip())
        url = url.set(host=ascii_host(url.host)) if url.host else url
        dialect = dialect_of(url.get_backend_name())
        key = dialect.locate(url), connection.timeout.total_seconds()
        if key not in _engines:
            _engines[key] = dialect.create_engine(*key)
    except ImportError as error:
        message = f"The connection's url needs the driver {error.name}. Install it on each worker."
        raise ActionError("sql.not_installed", message) from None
    except (exc.ArgumentError, ValueError):
        raise ActionError(
            "sql.connect", "The connection's url is not a database URL that SQLAlchemy knows."
        ) from None
    try:
        return _engines[key].connect(), dialect
    except exc.DBAPIError as error:
        cause = dialect.refusal(error.orig or error).cause
        raise ActionError("sql.connect", f"Cannot connect to the database: {cause}", True) from None


@contextmanager
def transaction(connection: SqlConnection, *, writes: bool) -> Iterator[Transaction]:
    """Commits only if it `writes`, and its block ends without an error."""
    database, dialect = _connect(connection)
    may_have_committed = False
    try:
        dialect.begin(database, connection.timeout.total_seconds(), writes=writes)
        may_have_committed = writes and dialect.commits_unasked
        yield Transaction(database, dialect, writes)
        if writes:
            may_have_committed = True
            database.commit()
    except (exc.StatementError, OverflowError, UnicodeError, ActionError) as error:
        failure = _failure(error, dialect)
        if may_have_committed and failure.code == "sql.network":
            message = "The database's reply was lost. The transaction may have committed."
            raise UnknownOutcome(message) from None
        if may_have_committed and not _is_undone(database, dialect):
            message = f"{failure.message} Some changes may stand, since they could not be rolled back."
            raise UnknownOutcome(message, code=failure.code, details=failure.details) from None
        raise failure from None
    finally:
        with suppress(exc.SQLAlchemyError):
            database.close()


def _is_undone(database: sa.Connection, dialect: Dialect) -> bool:
    try:
        return dialect.undo(database)
    except exc.SQLAlchemyError:
        return False


def _failure(error: Exception, dialect: Dialect) -> ActionError:
    if isinstance(error, ActionError):
        return error
    if not isinstance(error, exc.DBAPIError):
        cause = first_line(getattr(error, "orig", None) or error)
        return ActionError("sql.statement", f"A value cannot be sent to the database: {cause}")
    if error.connection_invalidated:
        return ActionError(
            "sql.network", "The connection to the database was lost. Nothing was changed.", True
        )
    refusal = dialect.refusal(error.orig or error)
    code = refusal.code or ("sql.constraint" if isinstance(error, exc.IntegrityError) else "sql.statement")
    advice = f" {ONLY_READS}" if code == "sql.read_only" else ""
    return ActionError(
        code,
        f"The database refused: {refusal.cause.rstrip('.')}.{advice}",
        retryable=code in ("sql.conflict", "sql.timeout"),
        details={"state": refusal.state, "constraint": refusal.constraint},
    )
