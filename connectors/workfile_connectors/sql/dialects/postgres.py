"""PostgreSQL, through psycopg. Where a value's form depends on its type, the server is asked for that."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import psycopg
import sqlalchemy as sa
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus

from workfile_celery.sdk import as_json
from workfile_connectors.sql import statement, values
from workfile_connectors.sql.dialects import exact_json
from workfile_connectors.sql.dialects.base import (
    QUERY_VERBS,
    Column,
    Dialect,
    Refusal,
    first_line,
    misplaced_list,
    pooled_engine,
    quoted_table,
)
from workfile_connectors.sql.dialects.postgres_values import (
    DURATION,
    Type,
    register_loaders,
    text_array_loader,
    to_driver,
)
from workfile_connectors.sql.parameters import Bound, ListSyntax, Pieces, bounds_in, for_driver
from workfile_connectors.sql.statement import Place

_CODES = {
    **dict.fromkeys(["40001", "40P01", "55P03"], "sql.conflict"),
    "57014": "sql.timeout",
    "25006": "sql.read_only",
}
# A function, an operator, a cast or a parameter that the types do not settle.
_UNSETTLED = ("42725", "42804", "42846", "42883", "42P18")
_TEXT_LIKE: dict[type, str] = {UUID: "uuid", date: "date"}
_TYPES = """
    WITH RECURSIVE walk (asked, type, is_array) AS (
        SELECT oid, oid, false FROM pg_catalog.pg_type WHERE oid = ANY(%s::oid[])
        UNION ALL
        SELECT asked, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, is_array OR typtype <> 'd'
        FROM walk JOIN pg_catalog.pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A'
    )
    SELECT asked, typname, is_array, typdelim::text
    FROM walk JOIN pg_catalog.pg_type ON oid = type WHERE typtype <> 'd' AND typcategory <> 'A'"""
_COLUMNS = """
    SELECT attname, atttypid, attgenerated <> '' FROM pg_catalog.pg_attribute
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"""


class Postgres(Dialect):
    lists = ListSyntax(" = ANY('{}')", " <> ALL('{}')")
    reading_verbs = (*QUERY_VERBS, "explain", "show", "call")
    commits_unasked = False
    has_upsert = True
    # As COPY does, a row keeps the id that it was given.
    before_inserted_values = " OVERRIDING SYSTEM VALUE"

    def locate(self, url: sa.URL) -> sa.URL:
        return url.set(drivername="postgresql+psycopg")

    def create_engine(self, url: sa.URL, timeout_s: float) -> sa.Engine:
        # Keepalives notice a server that has vanished. A prepared statement breaks when its table changes.
        usual = {"connect_timeout": math.ceil(timeout_s), "keepalives_idle": 30, "keepalives_interval": 10}
        options = {name: value for name, value in usual.items() if name not in url.query}
        engine = pooled_engine(url, {**options, "prepare_threshold": None, "autocommit": False})
        sa.event.listen(engine, "connect", lambda connection, _: register_loaders(connection))
        return engine

    def begin(self, database: sa.Connection, timeout_s: float, *, writes: bool) -> None:
        read_only = "" if writes else "; SET TRANSACTION READ ONLY"
        database.exec_driver_sql(f"SET LOCAL statement_timeout = {math.ceil(timeout_s * 1000)}{read_only}")

    def syntax(self, database: sa.Connection) -> re.Pattern[str]:
        return statement.POSTGRES

    def to_driver(self, value: Any) -> Any:
        return to_driver(value, Type("text"))

    def encode(self, database: sa.Connection, pieces: Pieces) -> Pieces:
        # `id = ANY(:ids)` must not fail on a number that is too large for the column.
        pieces = _swap(pieces, {b: _with_own_type(b) for b in bounds_in(pieces) if _is_compared_numbers(b)})
        pieces = _with_uuids_and_dates(database, pieces)
        sent = {bound: replace(bound, value=_as_sent(bound.value)) for bound in bounds_in(pieces)}
        if unclear := [bound for bound in sent if _depends_on_type(bound.value)]:
            expected = _expected_types(database, pieces, is_last_try=False)
            if expected is None:
                sent |= {bound: _with_own_type(bound) for bound in unclear if _can_have_own_type(bound)}
                unclear = [bound for bound in unclear if not _can_have_own_type(bound)]
                expected = _expected_types(database, _swap(pieces, sent), is_last_try=True) or []
            kinds = dict(zip(sent, expected, strict=False))
            sent |= {bound: _as_expected(bound, kinds[bound]) for bound in unclear}
        if escaped := [bound for bound in sent if isinstance(bound.value, str) and "\\" in bound.value]:
            # Only `bytea` would take a backslash for an escape.
            expected = _expected_types(database, _swap(pieces, sent), is_last_try=False) or []
            kinds = dict(zip(sent, expected, strict=False))
            as_bytes = [bound for bound in escaped if kinds.get(bound) == Type("bytea")]
            sent |= {bound: replace(bound, value=to_driver(bound.value, kinds[bound])) for bound in as_bytes}
        return _swap(pieces, sent)

    def columns(self, database: sa.Connection, schema: str, table: str) -> Mapping[str, Column]:
        found = database.exec_driver_sql(_COLUMNS, (quoted_table(database, schema, table),)).all()
        kinds = _types(database, [oid for _, oid, _ in found])
        return {name: Column(partial(_bind, kinds[oid]), is_generated) for name, oid, is_generated in found}

    def rows(self, result: sa.CursorResult[Any]) -> Iterator[Sequence[Any]]:
        """A JSON null that the query computed, as `doc -> 'member'` does, is a plain null."""
        described = getattr(result.cursor, "pgresult", None)
        computed = {n for n in range(described.nfields) if not described.ftable(n)} if described else set()
        loaders = _own_array_loaders(result, described) if described else {}
        for row in result:
            cells = [
                None if value is exact_json.NULL and n in computed else value for n, value in enumerate(row)
            ]
            for n, load in loaders.items():
                cells[n] = row[n] and load(row[n])
            yield cells

    def json_columns(self, result: sa.CursorResult[Any]) -> set[int]:
        oids: list[Any] = [column[1] for column in result.cursor.description or ()]
        kinds = _types(result.connection, oids)
        return {position for position, oid in enumerate(oids) if kinds[oid].is_json}

    def refusal(self, error: BaseException) -> Refusal:
        state = getattr(error, "sqlstate", None)
        constraint = getattr(getattr(error, "diag", None), "constraint_name", None)
        return Refusal(first_line(error), state, _CODES.get(state or ""), constraint)


def _bind(kind: Type, value: Any) -> Bound:
    return Bound(to_driver(value, kind))


def _swap(pieces: Pieces, changes: Mapping[Bound, Bound]) -> Pieces:
    return [changes.get(piece, piece) if isinstance(piece, Bound) else piece for piece in pieces]


def _as_sent(value: Any) -> Any:
    """Return a single value as the driver takes it. The form of a list or a map is settled later."""
    return str(value) if type(value) in _TEXT_LIKE else values.as_decimal(value)


def _with_uuids_and_dates(database: sa.Connection, pieces: Pieces) -> Pieces:
    """Give them their types, as `:day + 1` needs, unless the statement takes them only as text."""
    free = [bound for bound in bounds_in(pieces) if _can_have_own_type(bound)]
    typed = [bound for bound in free if _element_type([bound.value]) in _TEXT_LIKE.values()]
    # In `unnest(:ids, :amounts)` and `:day + :span`, the others need their types too.
    others = [bound for bound in free if _depends_on_type(bound.value)]
    for chosen in dict.fromkeys([frozenset(typed), frozenset(typed + others)]) if typed else ():
        attempt = _swap(pieces, {bound: _with_own_type(bound) for bound in chosen})
        if _parameter_oids(database, attempt, is_last_try=False) is not None:
            return attempt
    return _swap(pieces, {bound: replace(bound, value=as_json(bound.value)) for bound in typed})


def _depends_on_type(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and bool(DURATION.fullmatch(value)))


def _is_compared_numbers(bound: Bound) -> bool:
    is_compared = bound.place is Place.QUANTIFIED and isinstance(bound.value, list)
    return is_compared and _element_type(bound.value) in ("bigint", "numeric")


def _can_have_own_type(bound: Bound) -> bool:
    is_argument = bound.place in (Place.ARGUMENT, Place.JSON, Place.OTHER)
    return is_argument and (not isinstance(bound.value, dict) or values.as_bytes(bound.value) is not None)


def _as_expected(bound: Bound, kind: Type) -> Bound:
    if isinstance(bound.value, str):
        if kind.name in ("date", "time", "timestamp", "timestamptz"):
            return _with_own_type(bound)  # As in `now() - :age`.
        return replace(bound, value=to_driver(bound.value, kind)) if kind.name == "interval" else bound
    if not (kind.is_array or kind.is_json or bound.place is Place.STORED):
        # Sent as JSON text, a list would be compared as one string.
        if _can_have_own_type(bound):
            return _with_own_type(bound)
        if isinstance(bound.value, list):
            raise misplaced_list(bound.name)
    return replace(bound, value=to_driver(bound.value, kind))


def _with_own_type(bound: Bound) -> Bound:
    """Return a list as an array of its members' type, a duration as an interval, and others as they are."""
    if isinstance(bound.value, list):
        kind = Type(_element_type(bound.value), is_array=True)
    else:
        kind = Type("interval" if isinstance(bound.value, str) else _element_type([bound.value]))
    template = f"CAST({{}} AS {kind.name}{'[]' * kind.is_array})"
    return replace(bound, value=to_driver(bound.value, kind), template=template)


def _element_type(items: list[Any]) -> str:
    leaves = list(_leaves(items))
    kinds = set(map(type, leaves))
    if kinds == {int} and all(abs(leaf) < 2**63 for leaf in leaves):
        return "bigint"
    if kinds and kinds <= {int, float, Decimal}:
        return "numeric"
    if len(kinds) == 1 and kinds <= _TEXT_LIKE.keys():
        return _TEXT_LIKE[type(leaves[0])]
    if dict in kinds:
        return "jsonb" if any(values.as_bytes(leaf) is None for leaf in leaves) else "bytea"
    return "boolean" if kinds == {bool} else "text"


def _leaves(items: list[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list):
            yield from _leaves(item)
        elif item is not None:
            yield item


def _expected_types(database: sa.Connection, pieces: Pieces, *, is_last_try: bool) -> list[Type] | None:
    """Return the types of the statement's parameters, or None if they are unsettled."""
    if (oids := _parameter_oids(database, pieces, is_last_try=is_last_try)) is None:
        return None
    kinds = _types(database, oids)
    # A statement that takes no parameters, such as DDL, reports its own error when it runs.
    return [kinds.get(oid, Type("text")) for oid in oids] or [Type("text")] * len(bounds_in(pieces))


def _parameter_oids(database: sa.Connection, pieces: Pieces, *, is_last_try: bool) -> list[int] | None:
    """Have the statement parsed, and not run."""
    driver: Any = database.connection.driver_connection
    dumpers = Transformer(driver)
    # The driver gives a type only to numbers and bools.
    given = [
        dumpers.get_dumper(sent, PyFormat.TEXT).oid if not isinstance(sent, str | list | dict | None) else 0
        for sent in (_as_sent(bound.value) for bound in bounds_in(pieces))
    ]
    text, _ = for_driver(pieces, "numeric_dollar")
    database.exec_driver_sql("SAVEPOINT parameters")
    try:
        reply = driver.pgconn.prepare(b"", text.encode(driver.info.encoding), given)
        if reply.status == ExecStatus.COMMAND_OK:
            reply = driver.pgconn.describe_prepared(b"")
        if reply.status != ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(reply, driver.info.encoding)
    except psycopg.Error as error:
        if is_last_try or error.sqlstate not in _UNSETTLED:
            raise sa.exc.DBAPIError(None, None, error, connection_invalidated=driver.broken) from None
        database.exec_driver_sql("ROLLBACK TO parameters")
        return None
    database.exec_driver_sql("RELEASE parameters")
    return [reply.param_type(n) for n in range(reply.nparams)]


def _own_array_loaders(result: sa.CursorResult[Any], described: Any) -> dict[int, Callable[[str], Any]]:
    """By position, a way to read each column that is an array of one of the database's own types."""
    driver = result.cursor.connection
    oids = {n: described.ftype(n) for n in range(described.nfields)}
    unknown = {n: oid for n, oid in oids.items() if driver.adapters.types.get(oid) is None}
    kinds = _types(result.connection, list(unknown.values())) if unknown else {}
    load = text_array_loader(driver)
    return {
        n: lambda text: load(text.encode(driver.info.encoding))
        for n, oid in unknown.items()
        if kinds[oid].is_array and kinds[oid].delimiter == "," and not Type(kinds[oid].name).is_json
    }


def _types(database: sa.Connection, oids: list[int]) -> dict[int, Type]:
    return {oid: Type(*rest) for oid, *rest in database.exec_driver_sql(_TYPES, (list(set(oids)),))}
