"""A connector for bulk: a poll of any size, and a large result."""

from typing import TypedDict

from workfile_celery.sdk import Connector, Context, Item

feed = Connector("feed", version="1.0.0")


class Row(TypedDict):
    n: int


feed.event("row", payload=Row, binding="row")


@feed.poll(binding="row")
def rows(ctx: Context, cursor: int | None, count: int) -> tuple[list[Item[Row]], int]:
    """Yield the numbers below `count`, once."""
    return [Item(Row(n=n), str(n)) for n in range(cursor or 0, count)], count


@feed.action(effect="read")
def page(ctx: Context) -> str:
    return "x" * 1_000_000
