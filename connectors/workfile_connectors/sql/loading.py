"""A file's rows into a table, a chunk at a time, in one transaction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final

from workfile_celery.sdk import ActionError, Context, File, did_you_mean
from workfile_connectors.files import cells, tables, text
from workfile_connectors.files.lines import Lines, lines_of
from workfile_connectors.sql import column_kinds, operations
from workfile_connectors.sql.column_kinds import Target
from workfile_connectors.sql.database import transaction
from workfile_connectors.sql.file_options import Reading, format_of
from workfile_connectors.streams import without_effect

_CHUNK_ROWS: Final = 1000
_CHUNK_BYTES: Final = 2 * 1024 * 1024
# A row, with the line on which it starts.
_Rows = Iterator[tuple[int, dict[str, Any]]]


def load(ctx: Context, table: str, file: File, key: Sequence[str], reading: Reading) -> int:
    """Insert all of the file's rows or none, and return how many there are."""
    count, chunk = 0, []
    try:
        with (
            transaction(ctx.connection, writes=True) as work,
            without_effect(),
            lines_of(ctx, file, reading.encoding) as lines,
        ):
            inserter = operations.Inserter(work, table, key)
            targets = column_kinds.targets_of(work.database, table)
            read = _json_rows if format_of(file.name, file.type, reading.format) == "jsonl" else _csv_rows
            for chunk in _chunks(file.name, read(file.name, lines, targets, reading), key):
                work.dialect.renew_timeout(work.database, ctx.connection.timeout.total_seconds())
                inserter.insert([row for _, row in chunk])
                count += len(chunk)
                ctx.progress(lines.read_bytes, file.size, f"{count} rows")
            chunk = []
    except ActionError as error:
        if not chunk or error.code not in ("sql.constraint", "sql.statement", "sql.request"):
            raise
        first, last = chunk[0][0], chunk[-1][0]
        where = f"line {first}" if first == last else f"lines {first} to {last}"
        details = {**(error.details or {}), "lines": [first, last]}
        raise ActionError(error.code, f"{file.name}, {where}: {error.message}", details=details) from None
    return count


def _chunks(name: str, rows: _Rows, key: Sequence[str]) -> Iterator[list[tuple[int, dict[str, Any]]]]:
    chunk, size = [], 0
    for line, row in rows:
        if not row:
            raise text.malformed(name, line, "It has no column to load.")
        for column in key:
            # Null equals nothing, so such a row would be inserted again by every repeat.
            if row.get(column) is None:
                raise text.malformed(name, line, f"It has no value for the key column {column}.")
        chunk.append((line, row))
        size += sum(len(str(value)) for value in row.values() if isinstance(value, str | list | dict))
        if len(chunk) == _CHUNK_ROWS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _check_names(name: str, line: int, given: Iterable[str], targets: Mapping[str, Target]) -> None:
    for column in given:
        if column not in targets:
            advice = did_you_mean(column, targets) or "To leave it out, name it in `ignore`."
            raise text.malformed(name, line, f"The table has no column {column[:100]}. {advice}")


def _json_rows(name: str, lines: Lines, targets: Mapping[str, Target], reading: Reading) -> _Rows:
    """A string in a column of numbers, dates and so on is read as a cell is, for a database would guess."""
    kinds = {column: reading.types.get(column, target.kind) for column, target in targets.items()}
    typed = [column for column, kind in kinds.items() if kind != "string"]

    def rows() -> Iterator[tuple[tables.Record, dict[str, Any]]]:
        for number, value in text.json_lines(name, lines):
            if not isinstance(value, dict):
                raise text.malformed(name, number, "It is not a map from column to value.")
            row = {column: member for column, member in value.items() if column not in reading.ignore}
            _check_names(name, number, row, targets)
            yield tables.Record(number, [row[c] if type(row.get(c)) is str else "" for c in typed]), row

    reader = cells.RowReader(name, tables.Table(",", typed, ()), kinds, reading.decimal, reading.date_format)
    reader.survey(record for record, _ in rows())
    for record, row in rows():
        row |= {column: read for column, read in reader.read(record).items() if type(row.get(column)) is str}
        yield record.line, {column: targets[column].from_json(member) for column, member in row.items()}


def _csv_rows(name: str, lines: Lines, targets: Mapping[str, Target], reading: Reading) -> _Rows:
    def table() -> tables.Table:
        expected = reading.types or [column for column, target in targets.items() if target.is_needed]
        found = tables.stream_table(
            name, lines, reading.delimiter, reading.skip_lines, reading.columns, expected
        )
        return cells.spelled_as(found, [*targets, *reading.ignore])

    first = table()
    cells.check_columns(name, first, reading.types)
    kept = [column for column in first.columns if column not in reading.ignore]
    _check_names(name, first.header_line, kept, targets)
    kinds = {column: reading.types.get(column, targets[column].kind) for column in kept}
    reader = cells.RowReader(name, first, kinds, reading.decimal, reading.date_format)
    # How a column writes its numbers and dates is settled by all of it, so the file is read twice.
    reader.survey(first.records)
    for record in (table() if reader.surveys else first).records:
        row = reader.read(record)
        try:
            yield record.line, {column: targets[column].from_cell(row[column]) for column in kept}
        except ValueError as error:
            raise text.malformed(name, record.line, str(error)) from None
