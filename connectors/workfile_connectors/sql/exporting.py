"""A query's rows into a file, as they come."""

import codecs
import gzip
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from typing import Any

from workfile_celery.sdk import ActionError, Context, File, as_json
from workfile_connectors.files import tables, text
from workfile_connectors.sql import values
from workfile_connectors.sql.database import transaction
from workfile_connectors.sql.dialects import exact_json
from workfile_connectors.sql.dialects.base import QUERY_VERBS
from workfile_connectors.sql.file_options import Writing, format_of

_ROWS_BETWEEN_REPORTS = 1000


def export(ctx: Context, sql: str, params: Mapping[str, Any], writing: Writing) -> tuple[File, int]:
    """Return the file, and the number of its rows."""
    count, timeout_s = 0, ctx.connection.timeout.total_seconds()
    format, is_packed = format_of(writing.name, "", writing.format), writing.name.lower().endswith(".gz")
    media_type = None if is_packed else "text/csv" if format == "csv" else "application/x-ndjson"
    with ctx.create_file(writing.name, media_type) as out, transaction(ctx.connection, writes=False) as work:
        statement, pieces = work.prepare(sql, params)
        with closing(work.run(pieces, streams=statement.verb in QUERY_VERBS)) as result:
            if not result.returns_rows:
                raise ActionError("sql.statement", "The statement gives no rows.")
            names = list(result.keys())
            values.check_columns(names)
            # In a cell, the JSON string "1" must differ from the number.
            as_text = [names[n] for n in work.dialect.json_columns(result)] if format == "csv" else []

            def rows() -> Iterator[dict[str, Any]]:
                nonlocal count
                for found in work.dialect.rows(result):
                    row = values.to_row(names, found)
                    yield as_json(row | {n: exact_json.dump(row[n]) for n in as_text if row[n] is not None})
                    if (count := count + 1) % _ROWS_BETWEEN_REPORTS == 0:
                        work.dialect.renew_timeout(work.database, timeout_s)
                        ctx.progress(count)

            lines: Iterable[str] = (text.format_json_lines([row]) for row in rows())
            if format == "csv":
                lines = tables.table_lines(rows(), names, writing.delimiter, writing.escape_formulas)
            encoder = codecs.getincrementalencoder(writing.encoding if format == "csv" else "utf-8")()
            # Without a time in its header, the same rows give the same content.
            with gzip.GzipFile("", "wb", 6, out, mtime=0) if is_packed else nullcontext(out) as stream:
                for line in lines:
                    with text.encoding_as(line, writing.encoding):
                        stream.write(encoder.encode(line))
                stream.write(encoder.encode("", final=True))
    return out.file, count
