"""What a table's columns take from a file."""

import json
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Final, Literal

import sqlalchemy as sa

from workfile_celery.sdk import ActionError, Numeral
from workfile_connectors.files.cells import AnyKind
from workfile_connectors.sql.dialects import exact_json

# In order, since a float is also numeric.
_KINDS: Final[dict[type, AnyKind]] = {
    sa.Boolean: "bool",
    sa.Integer: "int",
    sa.Float: "number",
    sa.Numeric: "decimal",
    sa.Uuid: "uuid",
    sa.Date: "date",
    sa.DateTime: "moment",
}
_SQLITE_TYPES: Final[dict[str, type]] = {"UUID": sa.Uuid, "TIMESTAMPTZ": sa.DateTime, "MONEY": sa.Numeric}


@dataclass(frozen=True)
class Target:
    """A column. `kind` is how a cell is read for it, and `holds` says which cells are JSON, not text."""

    name: str
    kind: AnyKind
    holds: Literal["text", "json", "list", "bytes", "other"]
    is_nullable: bool
    # Whether no row can be inserted without it.
    is_needed: bool

    def from_cell(self, value: Any) -> Any:
        """Return what to insert for a cell that was read as its kind. Raises `ValueError`."""
        if type(value) is not str:
            return self.from_json(value)
        if not value:
            return "" if self.holds == "text" and not self.is_nullable else None
        if self.holds == "json":
            try:
                return exact_json.load(value)
            except (ValueError, ArithmeticError, RecursionError):
                raise ValueError(f"The cell in the column {self.name} is not JSON.") from None
        # An export writes these two as JSON. Any other text is the database's own form.
        if (self.holds, value[0]) in (("list", "["), ("bytes", "{")):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return value

    def from_json(self, value: Any) -> Any:
        if isinstance(value, datetime) and value.tzinfo is None:
            return value.isoformat(" ")
        return Decimal(value.digits) if self.kind == "decimal" and isinstance(value, Numeral) else value


def targets_of(database: sa.Connection, name: str) -> dict[str, Target]:
    schema, _, table = name.rpartition(".")
    try:
        with warnings.catch_warnings():
            # It warns of each type that it does not know, whose cells then go as text.
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            columns = sa.inspect(database).get_columns(table, schema or None)
    except sa.exc.NoSuchTableError:
        raise ActionError("sql.statement", f"There is no table {name}.") from None
    if database.dialect.name == "sqlite":
        listing = "SELECT name, upper(type) FROM pragma_table_xinfo(?, ?)"
        written = {row[0]: row[1] for row in database.exec_driver_sql(listing, (table, schema or None))}
        for column in columns:
            # Any type that SQLite does not know is reflected as a number.
            if type(column["type"]) is sa.NUMERIC and not (kind := written[column["name"]]).startswith("NUM"):
                column["type"] = _SQLITE_TYPES.get(kind, sa.types.NullType)()
    return {column["name"]: _target(database.dialect.name, column) for column in columns}


def _target(dialect: str, column: Any) -> Target:
    declared = column["type"]
    while hasattr(declared, "data_type"):  # A domain of PostgreSQL's.
        declared = declared.data_type
    kind: AnyKind = next((kind for base, kind in _KINDS.items() if isinstance(declared, base)), "string")
    if kind == "moment" and declared.timezone:
        kind = "timestamp"
    elif type(declared).__name__ == "TINYINT" and declared.display_width == 1:
        kind = "flag"
    is_filled = column["nullable"] or column["default"] is not None or column.get("autoincrement")
    is_filled = is_filled or "computed" in column or (column.get("primary_key") and kind == "int")
    return Target(column["name"], kind, _holds(dialect, declared), column["nullable"], not is_filled)


def _holds(dialect: str, declared: Any) -> Literal["text", "json", "list", "bytes", "other"]:
    if isinstance(declared, sa.JSON) and dialect == "postgresql":
        return "json"
    if isinstance(declared, sa.ARRAY):
        return "list"
    if any(word in type(declared).__name__ for word in ("BLOB", "BINARY", "BYTEA")):
        return "bytes"
    return "text" if isinstance(declared, sa.String) else "other"
