"""SQLite."""

import itertools
import math
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import sqlalchemy as sa

from workfile_celery.sdk import ActionError, Numeral, project_folder
from workfile_connectors.sql import statement, values
from workfile_connectors.sql.dialects.base import (
    QUERY_VERBS,
    Column,
    Dialect,
    Refusal,
    as_json_document,
    first_line,
)
from workfile_connectors.sql.parameters import Bound, ListSyntax, Pieces, for_driver
from workfile_connectors.sql.statement import Place, Statement

_CODES = {
    "SQLITE_BUSY": "sql.conflict",
    "SQLITE_LOCKED": "sql.conflict",
    "SQLITE_INTERRUPT": "sql.timeout",
    "SQLITE_READONLY": "sql.read_only",
}
_STEPS_BETWEEN_CHECKS = 100_000
_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}
# How many digits of a number SQLite keeps, unless it is an integer of 64 bits.
_DIGITS_KEPT = 15
_ROWID_NAMES = ("rowid", "oid", "_rowid_")


class Sqlite(Dialect):
    lists = ListSyntax(" IN ()", " NOT IN ()", before_rows="VALUES ")
    reading_verbs = (*QUERY_VERBS, "explain", "pragma")
    commits_unasked = False
    has_upsert = True

    def create_engine(self, url: sa.URL, timeout_s: float) -> sa.Engine:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": timeout_s})

    def locate(self, url: sa.URL) -> sa.URL:
        if url.database and not url.database.startswith((":", "file:")):
            return url.set(database=str(project_folder() / url.database))
        return url

    def begin(self, database: sa.Connection, timeout_s: float, *, writes: bool) -> None:
        self.renew_timeout(database, timeout_s)
        database.exec_driver_sql("PRAGMA foreign_keys = ON" if writes else "PRAGMA query_only = ON")
        # The driver would begin only at some statements. A lock taken late fails without waiting.
        database.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        if not writes:
            # Text that is not UTF-8 then fails its own row, and not every row of a poll.
            driver: Any = database.connection.driver_connection
            driver.text_factory = lambda data: data.decode(errors="surrogateescape")

    def renew_timeout(self, database: sa.Connection, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        # An interruption that is raised inside the handler also aborts the statement, as a timeout.
        database.connection.set_progress_handler(lambda: time.monotonic() > deadline_s, _STEPS_BETWEEN_CHECKS)

    def syntax(self, database: sa.Connection) -> re.Pattern[str]:
        return statement.SQLITE

    def columns(self, database: sa.Connection, schema: str, table: str) -> Mapping[str, Column]:
        listing = "SELECT name, upper(type), hidden FROM pragma_table_xinfo(?, ?)"
        return {
            name: Column(partial(self._bind_to, name, kind), is_generated=hidden in (2, 3))
            for name, kind, hidden in database.exec_driver_sql(listing, (table, schema or None))
        }

    def _bind_to(self, name: str, kind: str, value: Any) -> Bound:
        if kind == "JSON":
            return Bound(as_json_document(value))
        if isinstance(value, str) and re.search("REAL|FLOA|DOUB|NUMERIC|DECIMAL", kind):
            return Bound(_INFINITIES.get(value, value))
        if isinstance(value, Decimal) and kind and not re.search("CHAR|CLOB|TEXT|BLOB|ANY", kind):
            return Bound(_number_text(name, value, has_integers=not re.search("REAL|FLOA|DOUB", kind)))
        return self.bind(values.as_dashless(value) if kind == "CHAR(32)" else value)

    def encode(self, database: sa.Connection, pieces: Pieces) -> Pieces:
        return super().encode(database, [part for piece in pieces for part in _with_decimal_sent(piece)])

    def rows(self, result: sa.CursorResult[Any]) -> Iterator[Sequence[Any]]:
        driver = result.connection.connection.driver_connection
        for row in result:
            yield [_with_digits(driver, value) if isinstance(value, float) else value for value in row]

    def count_changes(self, database: sa.Connection, write: Statement, result: sa.CursorResult[Any]) -> int:
        # The driver counts nothing for WITH, and a statement with RETURNING must be read to its end.
        for _ in result if result.returns_rows else ():
            pass
        if write.verb in ("insert", "update", "delete", "replace", "with"):
            return int(database.exec_driver_sql("SELECT changes()").scalar_one())
        return 0

    def reused_ids(self, database: sa.Connection, query: Pieces, columns: Sequence[str]) -> set[str]:
        """The driver does not say where a result's column comes from, so it is traced by its name."""
        text, parameters = for_driver(query, "qmark")
        read: set[tuple[str, str]] = set()

        def note(action: int, table: str, column: str, *_: object) -> int:
            if action == sqlite3.SQLITE_READ:
                read.add((table, column.lower()))
            return sqlite3.SQLITE_OK

        database.connection.set_authorizer(note)
        database.exec_driver_sql(f"EXPLAIN {text}", parameters).close()
        database.connection.set_authorizer(None)
        definitions: dict[str, str] = dict(
            database.exec_driver_sql("SELECT name, sql FROM sqlite_master WHERE sql NOTNULL").all()
        )
        tables = {table for table, _ in read if "table" in _words(definitions.get(table, ""))[:3]}
        views = [definitions[name] for name in {name for name, _ in read} - tables if name in definitions]
        words = [word for sql in (text, *views) for word in _words(sql) if word != "as"]
        reused = set()
        for name in columns:
            names = {name.lower()} | {old for old, new in itertools.pairwise(words) if new == name.lower()}
            if not names.isdisjoint(_ROWID_NAMES):
                names |= {"rowid"} | {_rowid_alias(database, table) for table in tables}
            origins = [(table, column) for table, column in read if table in tables and column in names]
            if origins and all(
                column in ("rowid", _rowid_alias(database, table))
                and "autoincrement" not in _words(definitions[table])
                for table, column in origins
            ):
                reused.add(name)
        return reused

    def refusal(self, error: BaseException) -> Refusal:
        state = getattr(error, "sqlite_errorname", "")
        return Refusal(first_line(error), state or None, _CODES.get("_".join(state.split("_")[:2])))


def _with_digits(driver: Any, number: float) -> float:
    """Let a `schema` make a decimal of a float, unless its digits show the error of binary arithmetic."""
    digits = f"{number:.{_DIGITS_KEPT}g}"
    # Some versions read a text such as 1.78632552 as the float next to the nearest one.
    if (
        float(digits) != number
        and driver.execute("SELECT CAST(? AS REAL)", (digits,)).fetchone()[0] != number
    ):
        return number
    numeral = Numeral(repr(number))
    numeral.digits = digits
    return numeral


def _is_kept(number: Decimal) -> bool:
    """Whether a float gives this number back."""
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return len(digits) <= _DIGITS_KEPT and abs(number.adjusted()) < 300


def _number_text(name: str, number: Decimal, *, has_integers: bool = True) -> str:
    """Return text that SQLite turns into the same number, or refuse a decimal that it would round."""
    if has_integers and number == int(number) and 10**_DIGITS_KEPT <= abs(int(number)) < 2**63:
        # With a point, it would pass through a float on its way to an integer.
        return str(int(number))
    if not _is_kept(number):
        raise ActionError(
            "sql.request",
            f"{name} is a decimal of more than the {_DIGITS_KEPT} digits that SQLite keeps of a number. "
            "Round it, or give it with string(...) and keep it in a TEXT column.",
        )
    return f"{number:f}"


def _with_decimal_sent(piece: str | Bound) -> Pieces:
    """SQLite has no decimals. Text is converted by a column, but is greater than any sum or product."""
    if not (isinstance(piece, Bound) and isinstance(piece.value, Decimal)):
        return [piece]
    text = Bound(_number_text(piece.name, piece.value))
    # As an integer, it would make a division drop its fraction.
    number = Bound(text.value, template=f"CAST({{}} AS {'REAL' if _is_kept(piece.value) else 'INTEGER'})")
    if piece.place is Place.MEMBER:
        # In IN, a number does not make a column of text compare as numbers.
        return [text, ", ", number]
    return [text if piece.place is Place.STORED else number]


def _words(sql: str) -> list[str]:
    return [word.strip('"`[]') for word in statement.parse(sql, statement.SQLITE).words]


def _rowid_alias(database: sa.Connection, table: str) -> str:
    """Return the name of the column that is the table's rowid. Any other primary key has an index."""
    query = """SELECT lower(name) FROM pragma_table_info(?1)
        WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')"""
    return database.exec_driver_sql(query, (table,)).scalar() or "rowid"
