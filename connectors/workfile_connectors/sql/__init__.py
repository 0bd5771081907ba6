"""SQL databases. The modules that use SQLAlchemy are imported at first use: it is an extra."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, TypedDict

from workfile_celery.sdk import LITERAL, SCHEMA_REGION, ActionError, Connector, Context, File, Item, Retry
from workfile_connectors.files import cells, tables
from workfile_connectors.sql.connection import SqlConnection
from workfile_connectors.sql.file_options import Format, Reading, Writing
from workfile_connectors.sql.poll_state import Watch, Window
from workfile_connectors.sql.statement import objections

sql = Connector(
    "sql",
    version="1.0.0",
    connection=SqlConnection,
    description="""Queries, writes and new rows, on SQLAlchemy.

    SQLite needs no extra. Install `workfile-celery[postgres]` for PostgreSQL, or `[mysql]` for MariaDB and
    MySQL. The servers are reached through psycopg and PyMySQL, whichever driver the URL names. MySQL itself
    is untested. Any other database needs its own driver, is untested, and takes no `query` or `new_rows`,
    since those could not be kept from writing.

    Each step is one transaction. SQL text cannot hold an expression: write `:name` in it, and give the value
    in `params`. A map is sent as JSON. What a list means depends on its place:

    | Place | The list is |
    |---|---|
    | `IN (:name)`, `IN :name`, `ARRAY[:name]` | Its members, which may be none. |
    | `(a, b) IN (:name)` | Rows, each a list. |
    | Where PostgreSQL takes an array, as in `ANY(:name)` or `unnest(:name)` | An array. |
    | Where JSON is taken, as in `json_each(:name)` or `:name::jsonb` | JSON. |
    | `VALUES (:name)` or `SET column = :name`, for another kind of column | JSON text. |
    | Any other | Refused. |

    A row that `query` gives is written back unchanged by `insert_many`. Its values have these forms:

    | Column | Value |
    |---|---|
    | A decimal, a uuid, a date | A `decimal` with all of its places, a `uuid`, a `date`. |
    | A timestamp with a zone | A timestamp. |
    | A timestamp without one, a time | ISO 8601 text. |
    | An interval | A duration. With months, or with parts of both signs, it is ISO 8601 text such as `P1M`. |
    | Bytes | `{base64}`, which is also how to give them in `params`. |
    | An array | A list. |
    | PostgreSQL's JSON | Its value. A number in it with too many digits is `{"$json": "<digits>"}`. |
    | A stored JSON `null`, which is not SQL's | `{"$json": "null"}`. |
    | Any other, and what those forms cannot hold, such as `infinity` | The database's own text. |

    A `schema` that declares `number` or `int` makes one of a decimal, where that keeps its value. A column
    rounds a decimal to its own scale. Inside JSON a decimal is written as a string, and a `schema` reads one
    from a string or a number.

    SQLite has none of the three types, and MariaDB gives a uuid as text, so declare them in `schema` there.
    On both, `insert_many` writes a uuid to a `char(32)` column without hyphens, as Django does. Compare such
    a column with `replace(:id, '-', '')`.

    SQLite keeps 15 digits of a number, without trailing zeros. A longer decimal is refused, unless
    `insert_many` puts it in a `TEXT` column. Its arithmetic is that of floats, so `round` a sum that is to be
    read as a decimal.

    SQLite and MariaDB give a bool as 0 or 1, and JSON as text. MariaDB gives only six digits of a `FLOAT`,
    and takes a timestamp in `insert_many`, but only text without a zone in `params`.

    | Code | Retryable | Cause |
    |---|---|---|
    | `sql.connect` | yes, unless the URL is malformed | No connection was made. |
    | `sql.network` | yes | The connection was lost before the commit. |
    | `sql.conflict` | yes | A deadlock, a serialization failure or a lock that was not granted. |
    | `sql.timeout` | yes | The statement outlasted the connection's `timeout`. |
    | `sql.constraint` | no | A unique, foreign-key, not-null or check constraint. |
    | `sql.read_only` | no | A query tried to write, or could not be kept from writing. |
    | `sql.statement` | no | The database refused for another reason. `details.state` is its own code. |
    | `sql.request`, `sql.too_large` | no | Faulty arguments; rows over `max_result_bytes`. |
    | `files.format`, `files.too_large` | no | A file to load is malformed or ambiguous, at `details.line`. |
    | `sql.not_installed` | no | The worker lacks a package. |

    A commit whose reply is lost is ambiguous. On MariaDB and MySQL, so is any write whose reply is lost, or
    that fails after changing a table without transactions.
    """,
)

_RETRY = Retry(attempts=1, backoff="exponential", initial="1s", max="1m")
_NO_KEY = "An upsert needs at least one key column."
Text = Annotated[str, LITERAL]


class Rows(TypedDict):
    rows: list[Annotated[Any, SCHEMA_REGION]]


class Count(TypedDict):
    count: int


class Exported(Count):
    file: File


@sql.action(effect="read", retry=_RETRY, check=partial(objections, reads=True))
def query(ctx: Context, sql: Text, params: dict[str, Any] | None = None) -> Rows:
    """Run one query in a read-only transaction.

    A statement of another kind, such as `TRUNCATE` or `COPY`, is refused. What a function does outside the
    transaction, as `dblink_exec` can, is limited only by the rights of the connection's user.

    - `schema`: The type of one row.
    """
    from workfile_connectors.sql.operations import fetch_rows

    return {"rows": fetch_rows(ctx.connection, sql, params or {}, writes=False)}


@sql.action(retry=_RETRY, check=objections)
def execute(ctx: Context, sql: Text, params: dict[str, Any] | None = None) -> Count:
    """Run a statement and commit it. `count` is the number of rows that it changed."""
    from workfile_connectors.sql import operations

    return {"count": operations.execute(ctx.connection, sql, params or {})}


@sql.action(retry=_RETRY, check=objections)
def execute_returning(ctx: Context, sql: Text, params: dict[str, Any] | None = None) -> Rows:
    """Run a statement that has a `RETURNING` clause, and commit it.

    - `schema`: The type of one row.
    """
    from workfile_connectors.sql.operations import fetch_rows

    return {"rows": fetch_rows(ctx.connection, sql, params or {}, writes=True)}


def _check_key(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return ((name, _NO_KEY) for name in ("upsert", "key") if literals.get(name) == [])


@sql.action(retry=_RETRY, check=_check_key)
def insert_many(ctx: Context, table: str, rows: list[Any], upsert: list[str] | None = None) -> Count:
    """Insert all of the rows or none. `count` is the number of rows given.

    - `table`: `name` or `schema.name`. Names of tables and columns are quoted, so their case counts.
    - `rows`: Maps from column to value. A column that a row leaves out is not set, and nor is one that the
      database computes. A string for a JSON column of PostgreSQL is stored as a JSON string.
    - `upsert`: The columns of a unique index. A row that matches an existing one on them updates it.
      This needs PostgreSQL or SQLite.
    """
    if upsert == []:
        raise ActionError("sql.request", _NO_KEY)
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise ActionError("sql.request", f"rows[{index}] is not a map from column to value.")
    from workfile_connectors.sql.operations import insert

    return {"count": insert(ctx.connection, table, rows, upsert or [])}


@sql.action(idempotency="natural", retry=_RETRY, check=_check_key)
def upsert_many(ctx: Context, table: str, rows: list[Any], key: list[str]) -> Count:
    """`insert_many` with `upsert`, declared safe to repeat: after a lost worker it is reissued, not held.

    - `key`: The columns of a unique index.
    """
    return insert_many(ctx, table, rows, key)


def _check_load(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _check_key(arguments)
    yield from tables.objections(arguments)


def _load(ctx: Context, table: str, file: File, key: list[str] | None, reading: Reading) -> Count:
    for _, problem in _check_load({"key": key, **vars(reading)}):
        raise ActionError("sql.request", problem)
    from workfile_connectors.sql import loading

    return {"count": loading.load(ctx, table, file, key or [], reading)}


@sql.action(retry=_RETRY, check=_check_load)
def load(
    ctx: Context,
    table: str,
    file: File,
    format: Format | None = None,
    ignore: list[str] | None = None,
    types: dict[str, cells.Kind] | None = None,
    delimiter: str | None = None,
    decimal: cells.Mark | None = None,
    date_format: str | None = None,
    skip_lines: int = 0,
    columns: list[str] | None = None,
    encoding: str = "utf-8",
) -> Count:
    """Insert all the rows of a CSV or JSON Lines [file](files.md#rows-into-a-table) of any size, or none.

    CSV is read as `files.read_csv` reads it, with the same arguments, and each cell takes the type of its
    column in the table. The connection's `timeout` is for each chunk of up to 1,000 rows.

    - `format`: By default JSON Lines if the file's name or type says JSON, and otherwise CSV.
    - `ignore`: The file's columns to leave out. Any other that the table lacks is refused.
    - `types`: In place of the table's own. With `string`, the database itself reads the cell.
    """
    reading = Reading(
        format, ignore or [], types or {}, delimiter, decimal, date_format, skip_lines, columns, encoding
    )
    return _load(ctx, table, file, None, reading)


@sql.action(idempotency="natural", retry=_RETRY, check=_check_load)
def load_upsert(
    ctx: Context,
    table: str,
    file: File,
    key: list[str],
    format: Format | None = None,
    ignore: list[str] | None = None,
    types: dict[str, cells.Kind] | None = None,
    delimiter: str | None = None,
    decimal: cells.Mark | None = None,
    date_format: str | None = None,
    skip_lines: int = 0,
    columns: list[str] | None = None,
    encoding: str = "utf-8",
) -> Count:
    """`load`, in which a row that matches an existing one updates it. It is safe to repeat.

    - `key`: The columns of a unique index. This needs PostgreSQL or SQLite.
    """
    reading = Reading(
        format, ignore or [], types or {}, delimiter, decimal, date_format, skip_lines, columns, encoding
    )
    return _load(ctx, table, file, key, reading)


def _check_export(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from objections(literals, reads=True)
    yield from tables.objections(literals)


@sql.action(effect="read", retry=_RETRY, check=_check_export)
def export(
    ctx: Context,
    sql: Text,
    name: str,
    params: dict[str, Any] | None = None,
    format: Format | None = None,
    delimiter: str = ",",
    escape_formulas: bool = True,
    encoding: str = "utf-8",
) -> Exported:
    """Run one query as `query` does, and stream any number of rows to a [file](files.md).

    They are written as `files.write_csv` or `files.write_jsonl` writes them, with the same arguments.

    - `name`: The file's. If it ends in `.gz`, the content is compressed.
    - `format`: By default JSON Lines if the name says JSON, and otherwise CSV.
    """
    for _, problem in tables.objections({"delimiter": delimiter, "encoding": encoding}):
        raise ActionError("sql.request", problem)
    from workfile_connectors.sql import exporting

    writing = Writing(name, format, delimiter, escape_formulas, encoding)
    file, count = exporting.export(ctx, sql, params or {}, writing)
    return {"count": count, "file": file}


def _check_watch(literals: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from objections(literals, reads=True)
    if (literals.get("table") is None) == (literals.get("sql") is None):
        yield "sql", "Give either `table` or `sql`."
    if literals.get("id") == []:
        yield "id", "`id` needs at least one column."
    if literals.get("max_rows", 1) < 1:
        yield "max_rows", "max_rows must be at least 1."
    if literals.get("lookback", timedelta(0)) < timedelta(0):
        yield "lookback", "lookback cannot be negative."


@sql.poll(binding="row", check=_check_watch)
def new_rows(
    ctx: Context,
    cursor: Window | None,
    table: Annotated[str | None, LITERAL] = None,
    sql: Annotated[str | None, LITERAL] = None,
    params: dict[str, Any] | None = None,
    id: str | list[str] = "id",
    order_by: str | None = None,
    lookback: timedelta = timedelta(minutes=5),
    max_rows: int = 1000,
    take_existing: bool = False,
    append_only: bool = False,
) -> tuple[list[Item[Annotated[Any, SCHEMA_REGION]]], Window]:
    """One event for each new row of a table or a query, also when rows tie or commit out of order.

    At most 20,000 rows are taken in each `lookback`, and the rest wait. A row that has no id, has the id of
    a recent row, or has no number or time to be ordered by becomes a dead letter. Rows that appear later
    than `lookback` allows have no event. A dead letter counts those that land among the 1,000 rows before
    the ones still watched, unless as many were deleted there.

    - `sql`: A `SELECT`, in place of `table`.
    - `id`: The column, or the columns, that tell rows apart. An id starts one run.
    - `order_by`: An indexed column that is greater in newer rows; by default the first of `id`.
      It holds numbers, times, UUIDs of version 7 or ULIDs, and a column of other text is refused.
      A row counts once this column is not null.
    - `lookback`: How late a row may appear, after one that follows it in `order_by`. Make it longer than
      the longest transaction that writes such rows.
    - `max_rows`: The most events from one poll.
    - `append_only`: That no row is ever deleted. SQLite gives a deleted row's number to a new one, so without
      this it refuses an `INTEGER PRIMARY KEY` that is not `AUTOINCREMENT`.
    - `schema`: The type of one row.
    """
    given = {"table": table, "sql": sql, "id": id, "lookback": lookback, "max_rows": max_rows}
    for _, problem in _check_watch(given):
        raise ActionError("sql.request", problem)
    from workfile_connectors.sql.poll import find_present, read_new

    ids = [id] if isinstance(id, str) else id
    order = list(dict.fromkeys([order_by or ids[0], *ids]))
    watch = Watch(table, sql, params or {}, ids, order, lookback, max_rows, append_only)
    if cursor is None and not take_existing:
        return [], find_present(ctx, watch)
    return read_new(ctx, watch, cursor or Window())
