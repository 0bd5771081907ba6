"""Running statements and inserts. Values are always bound, and names always quoted."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from workfile_celery.sdk import ActionError
from workfile_connectors.sql import values
from workfile_connectors.sql.connection import SqlConnection
from workfile_connectors.sql.database import Transaction, transaction
from workfile_connectors.sql.dialects.base import QUERY_VERBS, Column, quoted, quoted_table
from workfile_connectors.sql.parameters import Pieces, for_driver, joined


def fetch_rows(connection: SqlConnection, sql: str, params: Mapping[str, Any], *, writes: bool) -> list[Any]:
    rows, size_bytes = [], 0
    with transaction(connection, writes=writes) as work:
        statement, pieces = work.prepare(sql, params)
        work.dialect.check_returning(statement)
        # PostgreSQL sends a whole result at once unless it comes through a cursor, which only a query can.
        with closing(work.run(pieces, streams=not writes and statement.verb in QUERY_VERBS)) as result:
            if not result.returns_rows:
                raise ActionError("sql.statement", "The statement gives no rows. Use sql.execute.")
            names = list(result.keys())
            values.check_columns(names)
            for found in work.dialect.rows(result):
                rows.append(values.to_row(names, found))
                size_bytes += values.weight_bytes(rows[-1])
                if size_bytes > connection.max_result_bytes:
                    limit = f"{connection.max_result_bytes} bytes (the connection's max_result_bytes)"
                    raise ActionError("sql.too_large", f"The rows are larger than {limit}. Ask for fewer.")
    return rows


def execute(connection: SqlConnection, sql: str, params: Mapping[str, Any]) -> int:
    with transaction(connection, writes=True) as work:
        statement, pieces = work.prepare(sql, params)
        return work.dialect.count_changes(work.database, statement, work.run(pieces))


def insert(connection: SqlConnection, table: str, rows: Sequence[dict[str, Any]], key: Sequence[str]) -> int:
    for index, row in enumerate(rows):
        if not row:
            raise ActionError("sql.request", f"rows[{index}] has no columns.")
        for column in key:
            # Null equals nothing, so such a row would be inserted again by every repeat.
            if row.get(column) is None:
                raise ActionError("sql.request", f"rows[{index}] has no value for the key column {column}.")
    with transaction(connection, writes=True) as work:
        Inserter(work, table, key).insert(rows)
    return len(rows)


class Inserter:
    """Inserts rows into one table, in as many calls as it takes."""

    def __init__(self, work: Transaction, table: str, key: Sequence[str]) -> None:
        if key and not work.dialect.has_upsert:
            advice = f"On {work.database.dialect.name}, use sql.execute."
            raise ActionError("sql.request", f"An upsert needs PostgreSQL or SQLite. {advice}")
        self._work, self._key = work, key
        self._schema, _, self._table = table.rpartition(".")
        self._target = quoted_table(work.database, self._schema, self._table)

    def insert(self, rows: Sequence[dict[str, Any]]) -> None:
        database = self._work.database
        statements = (for_driver(pieces, database.dialect.paramstyle) for pieces in self._inserts(rows))
        for text, alike in itertools.groupby(statements, key=lambda statement: statement[0]):
            batch: list[Any] = [parameters for _, parameters in alike]
            database.exec_driver_sql(text, batch)

    @functools.cached_property
    def _known(self) -> Mapping[str, Column]:
        return self._work.dialect.columns(self._work.database, self._schema, self._table)

    def _inserts(self, rows: Sequence[dict[str, Any]]) -> Iterator[Pieces]:
        """Yield a statement for each row. A column that a row leaves out keeps its default, or its value."""
        work = self._work
        unknown = Column(work.dialect.bind)
        for given, alike in itertools.groupby(rows, key=sorted):
            columns = {name: self._known.get(name, unknown) for name in given}
            columns = {name: column for name, column in columns.items() if not column.is_generated}
            names = ", ".join(quoted(work.database, name) for name in columns)
            start = f"INSERT INTO {self._target} ({names}){work.dialect.before_inserted_values} VALUES ("
            end = ")" + _on_conflict(work, list(columns), self._key)
            for row in map(values.from_workflow, alike):
                yield [start, *joined([column.bind(row[name])] for name, column in columns.items()), end]


def _on_conflict(work: Transaction, columns: Sequence[str], key: Sequence[str]) -> str:
    if not key:
        return ""
    others = [quoted(work.database, name) for name in columns if name not in key]
    action = (
        "UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in others) if others else "NOTHING"
    )
    return f" ON CONFLICT ({', '.join(quoted(work.database, name) for name in key)}) DO {action}"
