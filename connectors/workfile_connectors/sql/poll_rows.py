"""One row of a poll: what tells it from the others, and whether its place in the order can be trusted."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from workfile_celery.sdk import as_json
from workfile_connectors.sql import values
from workfile_connectors.sql.poll_state import Watch

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?", re.ASCII)
# These begin with the time at which they were made: a UUID of version 7, and a ULID.
_TIMED_ID = re.compile(r"0[12][0-9a-f]{6}-[0-9a-f]{4}-7[0-9a-f]{3}-.{17}|0[12][0-9a-hjkmnp-tv-z]{24}", re.I)


@dataclass(frozen=True)
class Row:
    """`key` holds its values in `Watch.order`. One with a `problem` has no id, and is a dead letter."""

    id: str | None
    mark: str
    key: list[Any]
    names: Sequence[str]
    columns: Sequence[Any]
    rises: bool
    problem: str | None = None

    def payload(self) -> dict[str, Any]:
        return values.to_row(self.names, self.columns)

    def as_odd(self, problem: str) -> "Row":
        return replace(self, id=None, mark=_mark(repr(self.payload())), problem=problem)

    def can_be_floor(self, latest: date) -> bool:
        """A row that is dated after `latest` cannot, since it would hide every row until then."""
        is_ahead = _DATE.fullmatch(text := str(self.key[0])) and text[:10] > latest.isoformat()
        return self.problem is None and not is_ahead


def read_row(watch: Watch, names: Sequence[str], columns: Sequence[Any]) -> Row:
    found = {name: columns[names.index(name)] for name in watch.order}
    key = {name: comparable(value) for name, value in found.items()}
    parts = [key[name] for name in watch.id]
    row_id = str(parts[0]) if len(parts) == 1 else json.dumps(parts)
    row = Row(row_id, _mark(row_id), list(key.values()), names, columns, _rises(found[watch.order[0]]))
    if not row.rises:
        return row.as_odd(f"The row has neither a number nor a time in its column {watch.order[0]}.")
    for name in watch.id:
        if found[name] is None or isinstance(found[name], list | dict):
            return row.as_odd(f"The row has no single value in its id column {name}.")
    return row


def _rises(value: Any) -> bool:
    """Whether values of this kind can be greater in each newer row. Other text sorts anywhere."""
    if isinstance(value, str | UUID):
        return bool(_DATE.fullmatch(str(value)) or _TIMED_ID.fullmatch(str(value)))
    if isinstance(value, int | float | Decimal):
        return not isinstance(value, bool) and math.isfinite(value)
    return isinstance(value, date)


def comparable(value: Any) -> Any:
    """As JSON that the database reads back as the same value."""
    if isinstance(value, bytes | memoryview | float):
        return as_json(values.from_column(value))
    return value if isinstance(value, int) else str(value)


def _mark(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
