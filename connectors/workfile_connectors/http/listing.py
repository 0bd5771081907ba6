"""How `http.poll` reads a listing, and what it remembers between polls."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Listing:
    """The fields are the trigger's configuration of the same names."""

    items: str | None
    id: str | None
    next: str | None
    page_param: str | None
    max_pages: int
    since: str | None
    since_param: str
    newest_first: bool


@dataclass(frozen=True)
class Position:
    """`unchanged` counts the polls in a row that `etag` answered. `since` is the greatest value seen."""

    etag: str | None = None
    unchanged: int = 0
    since: Any = None
