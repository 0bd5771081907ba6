"""MySQL and MariaDB, through PyMySQL."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from pymysql import converters
from pymysql.constants import FIELD_TYPE, SERVER_STATUS

from workfile_celery.sdk import ActionError
from workfile_connectors.sql import statement, values
from workfile_connectors.sql.dialects.base import (
    ONLY_READS,
    QUERY_VERBS,
    Column,
    Dialect,
    Refusal,
    first_line,
    pooled_engine,
    quoted_table,
)
from workfile_connectors.sql.parameters import Bound, ListSyntax, for_driver
from workfile_connectors.sql.statement import Statement

_CODES = {
    **dict.fromkeys(["1020", "1205", "1213", "3572"], "sql.conflict"),
    **dict.fromkeys(["1969", "3024"], "sql.timeout"),
    **dict.fromkeys(["1364", "3819", "4025"], "sql.constraint"),
    "1792": "sql.read_only",
}
_PROGRAMS = ("call", "execute", "begin", "if", "case", "loop", "while", "repeat", "for")
_SAVEPOINT = "workfile_before_program"
_INCOMPLETE_ROLLBACK = 1196
_NOTHING = "(SELECT NULL FROM DUAL WHERE FALSE)"
# The server's own timeout comes first, since only its answer says that nothing changed.
_GRACE_S = 10


class MySql(Dialect):
    lists = ListSyntax(f" IN {_NOTHING}", f" NOT IN {_NOTHING}")
    reading_verbs = (*QUERY_VERBS, "explain", "show", "describe", "desc")

    def locate(self, url: sa.URL) -> sa.URL:
        return url.set(drivername="mysql+pymysql")

    def create_engine(self, url: sa.URL, timeout_s: float) -> sa.Engine:
        patience_s = math.ceil(timeout_s) + _GRACE_S
        usual = dict.fromkeys(["connect_timeout", "read_timeout", "write_timeout"], patience_s)
        # A TIME stays text, as on other databases. The driver would make it a duration.
        conversions = {kind: how for kind, how in converters.conversions.items() if kind != FIELD_TYPE.TIME}
        options = {name: value for name, value in usual.items() if name not in url.query}
        return pooled_engine(url, {**options, "conv": conversions, "autocommit": False})

    def begin(self, database: sa.Connection, timeout_s: float, *, writes: bool) -> None:
        limit = f"max_execution_time = {math.ceil(timeout_s * 1000)}"
        if getattr(database.dialect, "is_mariadb", False):
            limit = f"max_statement_time = {timeout_s}"
        wait_s = math.ceil(timeout_s)
        run = database.exec_driver_sql
        run(f"SET SESSION {limit}, innodb_lock_wait_timeout = {wait_s}, lock_wait_timeout = {wait_s}")
        # For the session, since DDL first ends the transaction, and would then be free to write.
        run(f"SET SESSION TRANSACTION {'READ WRITE' if writes else 'READ ONLY'}")
        run("START TRANSACTION")
        database.info[_SAVEPOINT] = False

    def before_write(self, database: sa.Connection, write: Statement) -> None:
        # A program may commit before it fails, and its savepoint is then gone.
        if write.verb in _PROGRAMS:
            database.exec_driver_sql(f"SAVEPOINT {_SAVEPOINT}")
            database.info[_SAVEPOINT] = True

    def undo(self, database: sa.Connection) -> bool:
        if database.info.get(_SAVEPOINT):
            database.exec_driver_sql(f"RELEASE SAVEPOINT {_SAVEPOINT}")
        database.exec_driver_sql("ROLLBACK")
        warnings = database.exec_driver_sql("SHOW WARNINGS").all()
        return all(code != _INCOMPLETE_ROLLBACK for _, code, _ in warnings)

    def syntax(self, database: sa.Connection) -> re.Pattern[str]:
        has_no_escapes = database.connection.server_status & SERVER_STATUS.SERVER_STATUS_NO_BACKSLASH_ESCAPES
        return statement.MYSQL_WITHOUT_ESCAPES if has_no_escapes else statement.MYSQL

    def check_read(self, query: Statement) -> None:
        super().check_read(query)
        # In /*!50000INTO, the server's version is part of the word.
        if any(word.lstrip("0123456789") == "into" for word in query.words):
            raise ActionError("sql.read_only", f"INTO writes a file or a variable. {ONLY_READS}")

    def check_returning(self, write: Statement) -> None:
        if write.verb not in (*self.reading_verbs, "insert", "replace", "update", "delete", "call"):
            raise ActionError("sql.statement", "The statement gives no rows. Use sql.execute.")

    def to_driver(self, value: Any) -> Any:
        # A DECIMAL has at most 65 digits, 30 of them after the point.
        if isinstance(value, float) and 1e-13 < abs(value) < 1e35:
            return values.as_decimal(value)
        # The server would round a longer number, also on its way to a column of text.
        if isinstance(value, Decimal) and len(f"{value:f}".lstrip("-").replace(".", "")) <= 65:
            return value
        return super().to_driver(value)

    def columns(self, database: sa.Connection, schema: str, table: str) -> Mapping[str, Column]:
        listing = for_driver([f"SHOW COLUMNS FROM {quoted_table(database, schema, table)}"], "pyformat")
        return {
            row.Field: Column(
                self._binder(row.Type),
                is_generated=" GENERATED" in row.Extra.replace("DEFAULT_GENERATED", ""),
            )
            for row in database.exec_driver_sql(*listing)
        }

    def _binder(self, kind: str) -> Callable[[Any], Bound]:
        if kind == "char(32)":
            return lambda value: self.bind(values.as_dashless(value))
        return self._bind_moment if kind.startswith(("datetime", "timestamp")) else self.bind

    def _bind_moment(self, value: Any) -> Bound:
        """The server takes no zone, and reads a time in that of its session."""
        with suppress(TypeError, ValueError, OverflowError):
            if (moment := datetime.fromisoformat(value)).tzinfo:
                in_utc = moment.astimezone(UTC).replace(tzinfo=None)
                return Bound(in_utc, template="CONVERT_TZ({}, '+00:00', @@session.time_zone)")
        return self.bind(value)

    def refusal(self, error: BaseException) -> Refusal:
        if len(error.args) < 2:
            return Refusal(first_line(error))
        state, message = map(str, error.args[:2])
        without_row = re.sub(r"(?s)^Duplicate entry '.*' for key", "Duplicate entry for key", message)
        return Refusal(first_line(without_row), state, _CODES.get(state))
