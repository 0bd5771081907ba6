"""A database of which nothing is known but its driver. The known kinds refine it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import sqlalchemy as sa

from workfile_celery.sdk import ActionError, as_json
from workfile_connectors.sql import statement, values
from workfile_connectors.sql.parameters import Bound, ListSyntax, Pieces, bounds_in
from workfile_connectors.sql.statement import Place, Statement

ONLY_READS = "sql.query only reads; write with sql.execute."
QUERY_VERBS = ("select", "with", "values", "table")


@dataclass(frozen=True)
class Refusal:
    """A driver's error. `state` is the database's own code, and `code` is ours, if the state decides it."""

    cause: str
    state: str | None = None
    code: str | None = None
    constraint: str | None = None


@dataclass(frozen=True)
class Column:
    """`bind` turns a value of a row into what the column takes. A generated column takes none."""

    bind: Callable[[Any], Bound]
    is_generated: bool = False


class Dialect:
    lists: ClassVar = ListSyntax()
    reading_verbs: ClassVar[tuple[str, ...]] = ()
    # Whether a statement may commit by itself, as MySQL's DDL does.
    commits_unasked: ClassVar = True
    has_upsert: ClassVar = False
    before_inserted_values: ClassVar = ""

    def locate(self, url: sa.URL) -> sa.URL:
        """Return the URL with its driver and its path settled."""
        return url

    def create_engine(self, url: sa.URL, timeout_s: float) -> sa.Engine:
        return pooled_engine(url, {})

    def begin(self, database: sa.Connection, timeout_s: float, *, writes: bool) -> None:
        """Begin a transaction, in which the database itself refuses to write unless it `writes`."""
        if not writes:
            raise ActionError(
                "sql.read_only",
                f"A query cannot be kept from writing on {database.dialect.name}. "
                "Use sql.execute_returning, which counts as a write.",
            )

    def renew_timeout(self, database: sa.Connection, timeout_s: float) -> None:
        """Start the timeout again for the next chunk of a file, where it is not for each statement anyway."""

    def before_write(self, database: sa.Connection, write: Statement) -> None:
        """Do what `undo` will need if this statement fails."""

    def undo(self, database: sa.Connection) -> bool:
        """Roll back a failed write, and return whether all of it is undone."""
        return True

    def syntax(self, database: sa.Connection) -> re.Pattern[str]:
        return statement.STANDARD

    def check_read(self, query: Statement) -> None:
        """Refuse what a read-only transaction would not stop, such as a statement that writes a file."""
        if query.verb not in self.reading_verbs:
            raise ActionError("sql.read_only", f"{query.verb.upper()} does not begin a query. {ONLY_READS}")

    def check_returning(self, write: Statement) -> None:
        """Refuse a write that could not be undone on finding that it gives no rows."""

    def reused_ids(self, database: sa.Connection, query: Pieces, columns: Sequence[str]) -> set[str]:
        """Return those of the query's columns in which a new row can get the number of a deleted one."""
        return set()

    def encode(self, database: sa.Connection, pieces: Pieces) -> Pieces:
        """Turn the values of a statement's parameters into those that the driver takes."""
        for bound in bounds_in(pieces):
            if isinstance(bound.value, list) and bound.place not in (Place.STORED, Place.JSON):
                raise misplaced_list(bound.name)
        return [replace(p, value=self.to_driver(p.value)) if isinstance(p, Bound) else p for p in pieces]

    def to_driver(self, value: Any) -> Any:
        if (data := values.as_bytes(value)) is not None:
            return data
        return as_json_text(value)

    def bind(self, value: Any) -> Bound:
        return Bound(self.to_driver(value))

    def columns(self, database: sa.Connection, schema: str, table: str) -> Mapping[str, Column]:
        """Return the columns that need more than `bind`, by name."""
        return {}

    def rows(self, result: sa.CursorResult[Any]) -> Iterator[Sequence[Any]]:
        return iter(result)

    def json_columns(self, result: sa.CursorResult[Any]) -> set[int]:
        """Return the positions of the columns whose JSON `rows` gives as its value, and not as text."""
        return set()

    def count_changes(self, database: sa.Connection, write: Statement, result: sa.CursorResult[Any]) -> int:
        return max(result.rowcount, 0)

    def refusal(self, error: BaseException) -> Refusal:
        return Refusal(first_line(error), getattr(error, "sqlstate", None))


def pooled_engine(url: sa.URL, options: Mapping[str, Any]) -> sa.Engine:
    # The worker's own concurrency bounds the pool. The ping keeps a stale connection from failing a step.
    return sa.create_engine(url, pool_pre_ping=True, max_overflow=-1, connect_args=dict(options))


def as_json_text(value: Any) -> Any:
    """Return a list or a map as JSON, and a decimal, a uuid or a date as its text."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=as_json)
    return as_json(value) if values.is_typed(value) else value


def as_json_document(value: Any) -> Any:
    """For a JSON column that holds text, where a string is taken to be JSON already."""
    return json.dumps(as_json(value)) if values.is_typed(value) else as_json_text(value)


def misplaced_list(name: str) -> ActionError:
    return ActionError(
        "sql.request",
        f"{name} is a list, and the SQL text takes one value there. Write IN (:{name}) to compare with its "
        "members, or pass it to a JSON function.",
    )


def quoted(database: sa.Connection, *names: str) -> str:
    """Return a name of one or more parts as SQL text."""
    if not all(names) or any("\0" in name for name in names):
        raise ActionError("sql.request", "The name of a table or column is empty, or holds a NUL.")
    text = ".".join(map(database.dialect.identifier_preparer.quote_identifier, names))
    # SQLAlchemy has doubled each % for these drivers, which `for_driver` does to all text.
    return text.replace("%%", "%") if database.dialect.paramstyle in ("format", "pyformat") else text


def quoted_table(database: sa.Connection, schema: str, table: str) -> str:
    return quoted(database, schema, table) if schema else quoted(database, table)


def first_line(error: object) -> str:
    """The rest of a message quotes the statement, its parameters or a row."""
    return str(error).strip().partition("\n")[0]
