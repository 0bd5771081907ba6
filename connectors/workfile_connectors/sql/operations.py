"""Running statements and inserts. Values are always bound, and names always quoted."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from workfile_celery.sdk import ActionError
from workfile_connectors.sql import values
from workfile_connectors.sql.connection import SqlConnection
from workfile_connectors.sql.database import transaction
from workfile_connectors.sql.statement import objections, parse

# PostgreSQL sends a whole result at once unless it comes through a cursor, which only these can.
_STREAMED_VERBS = ("select", "with", "values", "table")


def bound(connection: SqlConnection, sql: str, params: Mapping[str, Any], *, reads: bool) -> sa.TextClause:
    for _, problem in objections({"sql": sql, "params": params}, reads=reads):
        raise ActionError("sql.request", problem)
    statement = parse(sql)
    text, whole = statement.text, statement.lists | statement.arrays
    if connection.url.strip().startswith("postgres"):
        # SQLAlchemy's empty set needs the column's type, which SQL text does not give.
        for name in (name for name in statement.lists if not params[name]):
            text = re.sub(rf"\b(?i:not\s+in)\s+:{name}\b", "<> ALL('{}')", text)
            text = re.sub(rf"\b(?i:in)\s+:{name}\b", "= ANY('{}')", text)
            params = {other: value for other, value in params.items() if other != name}
    return sa.text(text).bindparams(
        *(
            untyped(name, value if name in whole else values.to_parameter(value), name in statement.lists)
            for name, value in params.items()
        )
    )


class _Untyped(sa.types.UserDefinedType[Any]):
    """Without the cast to VARCHAR that a string would get, the database reads it as its column needs."""

    cache_ok = True


def untyped(name: str | None, value: Any, expanding: bool = False) -> sa.BindParameter[Any]:
    return sa.bindparam(name, value, type_=_Untyped(), expanding=expanding)


def _quoted(name: str) -> sa.sql.quoted_name:
    if not name or "\0" in name:
        raise ActionError("sql.request", "The name of a table or column is empty, or holds a NUL.")
    return sa.sql.quoted_name(name, quote=True)


def named_columns(names: Sequence[str]) -> list[sa.ColumnClause[Any]]:
    return [sa.column(_quoted(name)) for name in names]


def named_table(name: str, columns: Sequence[str]) -> sa.TableClause:
    schema, _, table = name.rpartition(".")
    declared = named_columns(columns)
    return sa.table(_quoted(table), *declared, schema=_quoted(schema) if schema else None)


def fetch_rows(connection: SqlConnection, sql: str, params: Mapping[str, Any], *, writes: bool) -> list[Any]:
    clause = bound(connection, sql, params, reads=not writes)
    options = {"stream_results": not writes and parse(sql).verb in _STREAMED_VERBS}
    rows, size_bytes = [], 0
    with (
        transaction(connection, writes=writes) as database,
        closing(database.execute(clause, execution_options=options)) as result,
    ):
        if not result.returns_rows:
            raise ActionError("sql.statement", "The statement gives no rows. Use sql.execute.")
        names = list(result.keys())
        values.check_columns(names)
        for found in result:
            rows.append(values.to_row(names, found))
            size_bytes += values.weight_bytes(rows[-1])
            if size_bytes > connection.max_result_bytes:
                limit = f"{connection.max_result_bytes} bytes (the connection's max_result_bytes)"
                raise ActionError("sql.too_large", f"The rows are larger than {limit}. Ask for fewer.")
    return rows


def execute(connection: SqlConnection, sql: str, params: Mapping[str, Any]) -> int:
    clause = bound(connection, sql, params, reads=False)
    with transaction(connection, writes=True) as database:
        result = database.execute(clause)
        if database.dialect.name != "sqlite":
            return max(result.rowcount, 0)
        # SQLite's driver counts nothing for WITH, and a statement with RETURNING must be read to its end.
        for _ in result if result.returns_rows else ():
            pass
        if parse(sql).verb in ("insert", "update", "delete", "replace", "with"):
            return int(database.exec_driver_sql("SELECT changes()").scalar_one())
        return 0


def insert(connection: SqlConnection, table: str, rows: Sequence[dict[str, Any]], key: Sequence[str]) -> int:
    for index, row in enumerate(rows):
        if not row:
            raise ActionError("sql.request", f"rows[{index}] has no columns.")
        for column in key:
            # Null equals nothing, so such a row would be inserted again by every repeat.
            if row.get(column) is None:
                raise ActionError("sql.request", f"rows[{index}] has no value for the key column {column}.")
    with transaction(connection, writes=True) as database:
        # A column that a row leaves out keeps its default, or its present value.
        for columns, alike in itertools.groupby(rows, key=sorted):
            given = [
                {f"_value{n}": values.to_parameter(row[c]) for n, c in enumerate(columns)} for row in alike
            ]
            database.execute(_insert_clause(database.dialect.name, table, columns, key), given)
    return len(rows)


def _insert_clause(dialect: str, name: str, columns: list[str], key: Sequence[str]) -> sa.Insert:
    table = named_table(name, columns)
    slots = {table.c[column]: untyped(f"_value{n}", None) for n, column in enumerate(columns)}
    if not key:
        return sa.insert(table).values(slots)
    if dialect not in ("postgresql", "sqlite"):
        raise ActionError(
            "sql.request", f"An upsert needs PostgreSQL or SQLite. On {dialect}, use sql.execute."
        )
    clause = (postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)).values(slots)
    target = [table.c[column] for column in key]
    if changes := {table.c[column]: clause.excluded[column] for column in columns if column not in key}:
        return clause.on_conflict_do_update(index_elements=target, set_=changes)
    return clause.on_conflict_do_nothing(index_elements=target)
