"""Files in one folder: text, bytes, CSV and JSON Lines."""

import shutil
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Any, TypedDict

from workfile_celery.sdk import AS_JSON, SCHEMA_REGION, ActionError, Connector, Context, File, Item
from workfile_connectors import streams
from workfile_connectors.files import cells, poll, tables, text
from workfile_connectors.files.connection import FilesConnection
from workfile_connectors.files.folder import Folder, path_problem, read_whole, tidy

files = Connector(
    "files",
    version="1.0.0",
    connection=FilesConnection,
    description="""Files in the connection's folder.

    A path is relative to that folder. One that is absolute, holds `..` or follows a link out of it is
    refused. A write makes the folders that it needs, and replaces the file atomically. When text is read, a
    byte order mark outranks `encoding`. The actions that read also take a [file](files.md) as their `path`.

    | Code | Retryable | Cause |
    |---|---|---|
    | `files.not_found` | no | There is no such file. |
    | `files.path` | no | The path is refused, or is not that of a regular file. |
    | `files.denied` | no | Permissions, or a `read_only` connection. |
    | `files.format` | no | The content is malformed or ambiguous, at the line `details.line`. |
    | `files.request`, `files.too_large` | no | Faulty arguments; over `max_bytes`, or over 100,000 files. |
    | `files.folder`, `files.io` | yes | The connection's folder is missing; the disk is full or failing. |
    """,
)


class Content(TypedDict):
    content: str
    size: int


class Written(TypedDict):
    path: str
    size: int


class Fetched(TypedDict):
    file: File


class Listing(TypedDict):
    files: list[poll.File]


class Rows(TypedDict):
    rows: list[Annotated[Any, SCHEMA_REGION]]


class Table(Rows):
    columns: list[str]


def _objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name in ("path", "folder"):
        if isinstance(path := arguments.get(name), str) and (problem := path_problem(path)):
            yield name, problem
    if "/" in arguments.get("pattern", ""):
        yield "pattern", "A pattern matches a file's name. Use `folder` and `recursive` for its folders."
    yield from tables.objections(arguments)


def _check(**arguments: Any) -> None:
    for _, problem in _objections(arguments):
        raise ActionError("files.request", problem)


def _name(path: str | File) -> str:
    return path.name if isinstance(path, File) else path


def _read_bytes(ctx: Context, path: str | File) -> bytes:
    if not isinstance(path, File):
        return Folder(ctx.connection).read(path)
    with ctx.open_file(path) as stream:
        return read_whole(path.name, stream, ctx.connection.max_bytes)


def _read_text(ctx: Context, path: str | File, encoding: str) -> str:
    _check(encoding=encoding)
    return text.decode(_name(path), _read_bytes(ctx, path), encoding)


def _write(ctx: Context, path: str, content: bytes) -> Written:
    Folder(ctx.connection).write(path, [content])
    return {"path": tidy(path), "size": len(content)}


@files.action(effect="read", check=_objections)
def read(ctx: Context, path: str | File, encoding: str = "utf-8", base64: bool = False) -> Content:
    """Read a file. `size` is in bytes.

    - `base64`: Give the bytes as base64, in place of text.
    """
    _check(encoding=encoding)
    content = _read_bytes(ctx, path)
    shown = b64encode(content).decode() if base64 else text.decode(_name(path), content, encoding)
    return {"content": shown, "size": len(content)}


@files.action(effect="read", check=_objections)
def fetch(ctx: Context, path: str, name: str | None = None, type: str | None = None) -> Fetched:
    """Stream a file of any size from the folder to a [file](files.md), which later steps can take.

    - `name`: By default the end of `path`.
    - `type`: By default the media type that goes with the name.
    """
    with Folder(ctx.connection).opened(path) as stream, ctx.create_file(name or path, type) as out:
        shutil.copyfileobj(stream, out)
    return {"file": out.file}


@files.action(idempotency="natural", check=_objections)
def write(
    ctx: Context, path: str, content: str | File, encoding: str = "utf-8", base64: bool = False
) -> Written:
    """Create or replace a file.

    - `content`: Text, or a [file](files.md), whose bytes are streamed as they are.
    - `base64`: The text is the bytes as base64.
    """
    if isinstance(content, File):
        with streams.without_effect():
            Folder(ctx.connection).write(path, streams.chunks_of(ctx, content))
        return {"path": tidy(path), "size": content.size}
    _check(encoding=encoding)
    try:
        data = (
            b64decode("".join(content.split()), validate=True) if base64 else text.encode(content, encoding)
        )
    except ValueError:
        raise ActionError("files.request", "`content` is not base64.") from None
    return _write(ctx, path, data)


@files.action(idempotency="natural", check=_objections)
def delete(ctx: Context, path: str) -> None:
    """Delete a file, if it is there."""
    Folder(ctx.connection).delete(path)


@files.action(name="list", effect="read", check=_objections)
def list_files(ctx: Context, folder: str = ".", pattern: str = "*", recursive: bool = False) -> Listing:
    """List regular files, in order of path. Links, and names with control characters, are left out.

    - `pattern`: A glob for the file's name, such as `*.csv`. To match hidden files, start it with `.`.
    """
    _check(pattern=pattern)
    return {
        "files": [poll.describe(found) for found in Folder(ctx.connection).find(folder, pattern, recursive)]
    }


@files.action(effect="read", check=_objections)
def read_csv(
    ctx: Context,
    path: str | File,
    types: dict[str, cells.Kind] | None = None,
    delimiter: str | None = None,
    decimal: cells.Mark | None = None,
    date_format: str | None = None,
    skip_lines: int = 0,
    columns: list[str] | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read CSV as maps from column to cell.

    Empty rows, empty columns without a name, and unquoted spaces at the start of a cell are dropped. So is a
    title of up to 30 rows above the header, where the file or the names in `types` show it to be one.

    A date may be written as `2026/01/31`, `31.01.2026`, `1/31/2026` or `31 Jan 2026`, with the month's name
    in English. `01/02/2026` follows the other dates of its column, and is refused if they do not settle it.
    A timestamp is such a date with a time and an offset.

    - `types`: The columns to convert; the rest are strings. `order_id` also names the column `Order ID`.
      An empty cell is then null, and `(5)` and `5-` are negative. Read money as `decimal`, which keeps every
      digit.
    - `delimiter`: By default it is found, among comma, semicolon, tab and `|`.
    - `decimal`: By default it is found for each column. `1,234` with nothing else to go by is refused.
    - `date_format`: A `strptime` format, for dates that are ambiguous, as with a year of two digits.
    - `skip_lines`: The number of lines above the header, where it is not found.
    - `columns`: The names, for a file without a header.
    - `schema`: The type of one row, after `types`.
    """
    _check(delimiter=delimiter, skip_lines=skip_lines, columns=columns)
    table = tables.parse_table(
        _name(path), _read_text(ctx, path, encoding), delimiter, skip_lines, columns, types or ()
    )
    table = cells.spelled_as(table, types or {})
    return {
        "rows": cells.typed_rows(_name(path), table, types or {}, decimal, date_format),
        "columns": table.columns,
    }


@files.action(idempotency="natural", check=_objections)
def write_csv(
    ctx: Context,
    path: str,
    rows: Annotated[list[Any], AS_JSON],
    columns: list[str] | None = None,
    delimiter: str = ",",
    escape_formulas: bool = True,
    encoding: str = "utf-8",
) -> Written:
    """Write maps as CSV, with a header and CRLF. Null is an empty cell, and a list or map is JSON.

    - `columns`: Which to write, in order. By default, every key of any row.
    - `escape_formulas`: Put `'` before text that a spreadsheet would run as a formula.
    - `encoding`: Excel needs `utf-8-sig` to recognise UTF-8.
    """
    _check(delimiter=delimiter, columns=columns, encoding=encoding)
    return _write(
        ctx, path, text.encode(tables.format_table(rows, columns, delimiter, escape_formulas), encoding)
    )


@files.action(effect="read", check=_objections)
def read_jsonl(ctx: Context, path: str | File, encoding: str = "utf-8") -> Rows:
    """Read one JSON value from each line that is not blank.

    - `schema`: The type of one row. A `decimal` is read exactly, from a number or a string.
    """
    return {"rows": text.parse_json_lines(_name(path), _read_text(ctx, path, encoding))}


@files.action(idempotency="natural", check=_objections)
def write_jsonl(ctx: Context, path: str, rows: Annotated[list[Any], AS_JSON]) -> Written:
    """Write each row as one line of JSON. A decimal is a string, so that no reader rounds it."""
    return _write(ctx, path, text.encode(text.format_json_lines(rows), "utf-8"))


@files.poll(binding="file", check=_objections)
def created(
    ctx: Context,
    cursor: list[str] | None,
    folder: str = ".",
    pattern: str = "*",
    recursive: bool = False,
    settle: timedelta = timedelta(seconds=2),
    changes: bool = False,
    read: poll.Format | None = None,
    fire_on_error: bool | None = None,
    take_existing: bool = False,
) -> tuple[list[Item[poll.Created]], list[str]]:
    """One event for each path that the last poll did not find, whatever the file's times.

    A poll gives at most 1,000 events, and the rest wait for the next. A file whose name is not UTF-8 or holds
    a control character becomes a dead letter, as does a subfolder that cannot be listed.

    - `pattern`: As in `files.list`.
    - `settle`: How long a file must have been left alone, so that one still being written waits.
    - `changes`: Also fire when a file is rewritten, or is deleted and made again between two polls.
    - `read`: Put the file in `content`. One that cannot be read becomes a dead letter.
    - `fire_on_error`: Such a file starts a run instead, in which `content` is null and `error` says why.
      This needs a `schema` that allows null, or none.
    - `schema`: The type of `content`.
    """
    _check(pattern=pattern)
    watch = poll.Watch(folder, pattern, recursive, settle, changes, read, bool(fire_on_error))
    if cursor is None and not take_existing:
        return [], poll.find_present(ctx, watch)
    return poll.find_new(ctx, watch, cursor or [])
