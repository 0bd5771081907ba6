"""Walking a sorted set from its highest score, so that what comes or goes meanwhile shifts nothing."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Final, TypeAlias

from workfile_celery.store.store import Store

# A score and a member.
Place: TypeAlias = tuple[int, str]

CHUNK: Final = 200
_COUNTED_AT_ONCE: Final = 2_000


def descending(
    store: Store, index: str, after: Place | None = None, oldest: int | None = None
) -> Iterator[Place]:
    """Yield the places below `after`, down to the score `oldest`."""
    count, floor = CHUNK, None if oldest is None else str(oldest)
    while True:
        # Members can share a score, so those of the last one are read again.
        flat = store.script(
            "page", index=index, newest=str(after[0]) if after else "+inf", oldest=floor, count=count
        )
        rows = [(int(float(score)), id.decode()) for id, score in zip(flat[::2], flat[1::2], strict=True)]
        fresh = [row for row in rows if after is None or row < after]
        yield from fresh
        if len(rows) < count:
            return
        after = fresh[-1] if fresh else after
        count = CHUNK + 2 * sum(score == rows[-1][0] for score, _ in rows)


def in_chunks(places: Iterable[Place]) -> Iterator[list[str]]:
    """Yield the members, as many at a time as one script should read."""
    members = (member for _, member in places)
    while chunk := list(itertools.islice(members, CHUNK)):
        yield chunk


def count_in_both(store: Store, one: str, other: str) -> int:
    """Count what two sorted sets share. A member must have a score of its own, the same in both."""
    total, after = 0, "-inf"
    while after:
        count, reached = store.script(
            "count_in_both", one=one, other=other, after=after, count=_COUNTED_AT_ONCE
        )
        total, after = total + count, reached.decode()
    return total
