"""CSV, as programs and spreadsheets save it."""

import csv
import io
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from workfile_celery.sdk import ActionError
from workfile_connectors.files.lines import LONGEST_ROW, too_long
from workfile_connectors.files.text import LINE_END, encoding_problem, malformed
from workfile_connectors.files.titles import title_lines

_DELIMITERS = (",", ";", "\t", "|")
_RECORDS_SAMPLED = 50
_HEAD_CHARACTERS = 1024 * 1024
# Every row repeats the names, so a small file with a long header could fill the memory as JSON.
_MOST_NAME_CHARACTERS = 256 * 1024 * 1024
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+([.,][0-9]+)?")
_TITLE_ADVICE = "If a title stands above the header, set `skip_lines`."


@dataclass(frozen=True)
class Record:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Each record has one cell for each column. Those of a stream can be gone through once."""

    delimiter: str
    columns: list[str]
    records: Iterable[Record]
    header_line: int = 1


def objections(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the faults in the arguments that say how a table is written."""
    if problem := encoding_problem(arguments.get("encoding", "utf-8")):
        yield "encoding", problem
    delimiter = arguments.get("delimiter")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n\0'):
        yield "delimiter", "A delimiter is one character, and not a space, a quote or a line end."
    if arguments.get("skip_lines", 0) < 0:
        yield "skip_lines", "skip_lines cannot be negative."
    if arguments.get("columns") is not None and not any(map(str.strip, arguments["columns"])):
        yield "columns", "`columns` needs at least one name."


def parse_table(
    path: str,
    text: str,
    delimiter: str | None,
    skip_lines: int,
    columns: list[str] | None,
    expected: Collection[str] = (),
) -> Table:
    """Split the text into a table. The `expected` columns help to tell its header from a title."""
    _allow_cells_of(len(text))
    lines = io.StringIO(text.removesuffix("\x1a"), newline="").readlines()
    table = _table(path, lines, (), delimiter, skip_lines, columns, expected, len(text))
    most_rows = _MOST_NAME_CHARACTERS // max(sum(map(len, table.columns)), 1)
    if len(records := list(itertools.islice(table.records, most_rows + 1))) > most_rows:
        raise ActionError("files.too_large", f"{path} has too many rows for the length of its header.")
    return replace(table, records=records)


def stream_table(
    path: str,
    lines: Iterable[str],
    delimiter: str | None,
    skip_lines: int,
    columns: list[str] | None,
    expected: Collection[str] = (),
) -> Table:
    """Do as `parse_table` does, but read each record only when it is asked for."""
    _allow_cells_of(2 * LONGEST_ROW)
    rest, head, size = iter(lines), [], 0
    for number, line in enumerate(rest):
        head.append("" if 0 < number < skip_lines else line)
        if (size := size + len(head[-1])) > _HEAD_CHARACTERS and number > skip_lines:
            break
    return _table(path, head, rest, delimiter, skip_lines, columns, expected, LONGEST_ROW)


def _allow_cells_of(length: int) -> None:
    # The module's limit is for the whole process, and far below the size of a file that may be read.
    csv.field_size_limit(max(csv.field_size_limit(), length))


def _table(
    path: str,
    head: list[str],
    rest: Iterable[str],
    delimiter: str | None,
    skip_lines: int,
    columns: list[str] | None,
    expected: Collection[str],
    longest_row: int,
) -> Table:
    """The title and the delimiter are found in the lines of `head`, which those of `rest` follow."""
    finds_header = columns is None and skip_lines == 0
    if head and (hint := _EXCEL_HINT.fullmatch(LINE_END.sub("", head[0]))):
        delimiter, skip_lines = delimiter or hint[1], max(skip_lines, 1)
    if finds_header:
        skip_lines += title_lines(head[skip_lines:], delimiter or _DELIMITERS, expected)
    delimiter = delimiter or _find_delimiter(path, head, skip_lines)
    records = _records(path, itertools.chain(head, rest), skip_lines, delimiter, longest_row)
    header = next(records, None) if columns is None else Record(skip_lines + 1, columns)
    if header is None:
        return Table(delimiter, [], [])
    names = [name.strip() for name in header.cells]
    named = [index for index, name in enumerate(names) if name]
    if len({names[index] for index in named}) < len(named):
        twice = next(name for name, count in Counter(names).items() if name and count > 1)
        raise malformed(path, header.line, f"Two columns are named {twice}.")
    del names[named[-1] + 1 :]

    def kept() -> Iterator[Record]:
        for record in records:
            if len(record.cells) == len(named) == len(names) and record.cells[0].strip() != names[0]:
                yield record
            else:
                _check_width(path, record, names, header.line)
                yield Record(record.line, [record.cells[index] for index in named])

    return Table(delimiter, [names[index] for index in named], kept(), header.line)


def _check_width(path: str, record: Record, names: list[str], header_line: int) -> None:
    width = len(names)
    if len(record.cells) < width:
        cause = (
            f"It has {len(record.cells)} of the {width} cells that the header on line {header_line} names."
        )
        raise malformed(path, record.line, cause)
    for index, (name, cell) in enumerate(itertools.zip_longest(names, record.cells, fillvalue=""), 1):
        if cell.strip() and not name:
            cause = f"Cell {index} has a value, and the header on line {header_line} has no name for it."
            raise malformed(
                path, record.line, f"{cause} Quote a value that holds the delimiter. {_TITLE_ADVICE}"
            )
    if width > 1 and [cell.strip() for cell in record.cells[:width]] == names:
        raise malformed(path, record.line, "It repeats the header, as where two files were joined.")


def _records(
    path: str, lines: Iterable[str], skip_lines: int, delimiter: str, longest_row: int = sys.maxsize
) -> Iterator[Record]:
    line, size = skip_lines + 1, 0

    def counted() -> Iterator[str]:
        nonlocal size
        for text in itertools.islice(lines, skip_lines, None):
            if (size := size + len(text)) > longest_row:
                raise too_long(path, line)
            yield text

    reader = csv.reader(counted(), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line, size = skip_lines + reader.line_num + 1, 0
    except csv.Error:
        raise malformed(
            path, line, 'A quoted cell does not end properly. Inside one, write " as "".'
        ) from None


def _find_delimiter(path: str, lines: list[str], skip_lines: int) -> str:
    """The one that splits the header, and the most records into as many cells."""
    scores: dict[str, tuple[float, int]] = {}
    below_header = []
    for delimiter in _DELIMITERS:
        widths: list[int] = []
        with suppress(ActionError):
            for record in itertools.islice(_records(path, lines, skip_lines, delimiter), _RECORDS_SAMPLED):
                widths.append(len(record.cells))
        if widths and widths[0] > 1:
            scores[delimiter] = widths.count(widths[0]) / len(widths), widths[0]
        elif sum(width > 1 for width in widths) * 2 >= max(len(widths), 1):
            below_header.append(delimiter)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1:
        raise malformed(
            path,
            skip_lines + 1,
            f"Both {best[0]!r} and {best[1]!r} could separate its cells. Set `delimiter`.",
        )
    if not best and below_header:
        cause = f"The header has one cell, and later lines hold {below_header[0]!r}. {_TITLE_ADVICE}"
        raise malformed(path, skip_lines + 1, f"{cause} If there is one column, set `delimiter`.")
    return best[0] if best else ","


def format_table(
    rows: Sequence[Any], columns: list[str] | None, delimiter: str, escape_formulas: bool
) -> str:
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise ActionError("files.request", f"rows[{index}] is not a map from column to value.")
    names = list(dict.fromkeys(name for row in rows for name in row)) if columns is None else columns
    return "".join(table_lines(rows, names, delimiter, escape_formulas)) if names else ""


def table_lines(
    rows: Iterable[dict[str, Any]], names: list[str], delimiter: str, escape_formulas: bool
) -> Iterator[str]:
    """Yield the header, and then each row."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=delimiter)
    # Readers, this one too, may drop the spaces that start a cell without quotes.
    quoting_writer = csv.writer(output, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    below: Iterator[list[Any]] = ([row.get(name) for name in names] for row in rows)
    for values in itertools.chain([names], below):
        cells = [_cell(value, escape_formulas) for value in values]
        is_unclear = any(
            cell.startswith(" ") or any(d in cell for d in ";\t|" if d != delimiter) for cell in cells
        )
        (quoting_writer if is_unclear else writer).writerow(cells)
        yield output.getvalue()
        output.seek(0)
        output.truncate()


def _cell(value: Any, escape_formulas: bool) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    is_formula = escape_formulas and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
