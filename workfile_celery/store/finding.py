"""Looking runs up by label, plan or the start of an id. include/labels.lua describes the index."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

from workfile_celery.plan.labels import Labels, pairs
from workfile_celery.store.gates import workflow_id_of
from workfile_celery.store.paging import CHUNK, Place
from workfile_celery.store.store import Store

_Term: TypeAlias = dict[str, list[str]]

ID_LISTS: Final = "\t#"
_ID_LENGTH: Final = 8
_NEWEST: Final = 2**53 - 1
_SEEKS_AT_ONCE: Final = 1_000


@dataclass(frozen=True)
class Lookup:
    """A run must have all the `labels`, one of the `digests`, and the `value` or the `id_start`.

    What is None is not asked for. An `id_start` comes with a `value`.
    """

    labels: tuple[tuple[str, str], ...] = ()
    digests: tuple[str, ...] | None = None
    value: str | None = None
    id_start: str | None = None

    def finds(self, id: str, digest: str, labels: Labels) -> bool:
        held = set(pairs(labels))
        if not held.issuperset(self.labels) or (self.digests is not None and digest not in self.digests):
            return False
        is_named = self.id_start is not None and id.startswith(self.id_start)
        return self.value is None or is_named or any(value == self.value for _, value in held)


def live_newest_first(
    store: Store,
    lookup: Lookup,
    workflows: Sequence[str] | None,
    status: str | None,
    after: Place | None,
    oldest: int | None,
) -> Iterator[Place]:
    """Yield the runs in Redis that the look-up may find, from below `after` down to the number `oldest`.

    The index holds only the starts of ids and digests, so the caller tests `Lookup.finds`.
    """
    terms: list[_Term] = [{"lists": [f"{value}\t{name}\t"]} for name, value in lookup.labels]
    if lookup.digests is not None:
        terms.append({"lists": [f"\t@{digest[7:19]}\t" for digest in lookup.digests]})
    if workflows is not None:
        terms.append({"sets": [store.keys("runs_of_workflow", name) for name in workflows]})
    if status is not None:
        terms.append({"sets": [store.keys("runs_with_status", status)]})
    newest, oldest = min(after[0], _NEWEST) if after else _NEWEST, max(oldest or 0, 0)
    choices = [terms]
    if lookup.value is not None:
        # A value may go by any number of names, and one script takes only so many.
        lists = _lists(store, f"{lookup.value}\t")
        if lookup.id_start is not None:
            lists = itertools.chain(lists, _lists(store, ID_LISTS + lookup.id_start[:_ID_LENGTH]))
        choices = [[{"lists": some}, *terms] for some in _in_pieces(lists)]
    walks = [_walk(store, each, newest, oldest) for each in choices]
    for place, _ in itertools.groupby(heapq.merge(*walks, reverse=True)):
        if after is None or place < after:
            yield place


def digests_of_version(store: Store, workflows: Sequence[str], number: int) -> list[str]:
    """Return the plans that these workflows have, or once had, as their version `number`."""
    ids = [workflow_id_of(name) for name in workflows]
    return [
        digest.decode()
        for some in _in_pieces(ids)
        for digest in store.script("read_version_digests", workflow_ids=some, version=str(number))
    ]


def _lists(store: Store, start: str) -> Iterator[str]:
    after = None
    while True:
        lists = [name.decode() for name in store.script("list_lists", start=start, after=after, count=CHUNK)]
        yield from lists
        if len(lists) < CHUNK:
            return
        after = lists[-1]


def _in_pieces(lists: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(lists)
    while piece := list(itertools.islice(rest, CHUNK)):
        yield piece


def _walk(store: Store, terms: list[_Term], newest: int, oldest: int) -> Iterator[Place]:
    while newest >= oldest:
        going_on, *flat = store.script(
            "find_runs",
            terms=terms,
            newest=str(newest),
            oldest=str(oldest),
            count=CHUNK,
            budget=_SEEKS_AT_ONCE,
        )
        yield from ((int(number), id.decode()) for number, id in zip(flat[::2], flat[1::2], strict=True))
        newest = int(going_on) if going_on else -1
