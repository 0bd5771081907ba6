"""How a file of rows is read or written, and the faults in that which need no database to find."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workfile_connectors.files.cells import Kind, Mark

Format = Literal["csv", "jsonl"]


@dataclass(frozen=True)
class Reading:
    format: Format | None
    ignore: Sequence[str]
    types: Mapping[str, Kind]
    delimiter: str | None
    decimal: Mark | None
    date_format: str | None
    skip_lines: int
    columns: list[str] | None
    encoding: str


@dataclass(frozen=True)
class Writing:
    name: str
    format: Format | None
    delimiter: str
    escape_formulas: bool
    encoding: str


def format_of(name: str, media_type: str, given: Format | None) -> Format:
    is_json = (
        name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")) or "json" in media_type
    )
    return given or ("jsonl" if is_json else "csv")
