"""The large values that a run's records carry, for a process that reads or writes its journal.

A value that a recent record holds, or nearly, is stored as a recipe that refers to that record. Reading it
may mean following references back through many records, so a value is stored whole again once that work
outweighs it. The journal then grows with what is new in each record.
"""

import itertools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from workfile_celery.engine.inputs import AttemptSucceeded, Input
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.unloaded import Unloaded, loaded
from workfile_celery.plan.values import Value
from workfile_celery.store import edits, recipes
from workfile_celery.store.edits import SMALLEST_BYTES, imprint, weigh
from workfile_celery.store.recipes import Key, Path, Share
from workfile_celery.store.records import Accepted, SharedInput, StoredCommit

_BYTES_KEPT: Final = 2 * 1024 * 1024
_FEWEST_KEPT: Final = 6
_MOST_KEPT: Final = 256
# What following one reference counts as, and the debt that any value may have.
_LINK_BYTES: Final = 256
_FREE_DEBT: Final = 16 * 1024
# The search for an earlier version of a value.
_FEW_MEMBERS: Final = 32
_DEEPEST: Final = 8
_RECENT: Final = 8
_MOST_EDITS_TRIED: Final = 6
_LAST_INDEX: Final = re.compile(r"\[\d+\](?=[^\[]*$)")


@dataclass(slots=True)
class Place:
    """An entry of the journal. `record` is 0 until the commit that is being made has its number."""

    record: int
    index: int


@dataclass(slots=True)
class Known:
    place: Place
    value: Value
    size: int
    debt: int = 0
    parts: "list[_Part] | None" = None


class _Part(NamedTuple):
    place: Place
    debt: int
    path: Path
    value: Value
    digest: int
    # It is a whole value or a member of a small map, and not one item among many.
    may_grow: bool


class _Found(NamedTuple):
    recipe: Value
    debt: int
    cost: int


class Carried:
    """`read` gives a record by its number. Each large value is added to `met`, if that is given."""

    def __init__(
        self, read: Callable[[int], Accepted | StoredCommit], met: list[Known] | None = None
    ) -> None:
        self._read = read
        self._met = met
        self._known: OrderedDict[Key, Known] = OrderedDict()
        self._by_digest: dict[int, _Part] = {}
        self._unnumbered: list[Place] = []
        # For each place in the workflow, the entry that it made last, of which the next may be an edit.
        self.latest: OrderedDict[str, Place] = OrderedDict()
        self.held_bytes = 0
        # The size of the values that others have read from here and still hold, which they keep up to date.
        self.lent_bytes = 0

    def restore(self, number: int, record: Accepted | StoredCommit) -> Accepted | StoredCommit:
        """Return the record with every value in its place."""
        entries, shares = _entries(record), {share.index: share for share in record.shares}
        with_values = []
        for index, entry in enumerate(entries):
            if share := shares.get(index):
                value = _made(share, number, self.value_at)
                self._keep(Known(Place(number, index), value, share.size, share.debt), entry)
                with_values.append(recipes.with_value(entry, value))
            else:
                self.note(number, entry, index)
                with_values.append(entry)
        if not shares:
            return record
        if isinstance(record, Accepted):
            return Accepted(record.at_ms, with_values[0])
        return _with_decisions(record, with_values, ())

    def note(self, number: int, entry: object, index: int = 0, debt: int = 0) -> None:
        value = recipes.value_of(entry)
        if value is not None and (size := weigh(value)) >= SMALLEST_BYTES:
            self._keep(Known(Place(number, index), value, size, debt), entry)

    def share_commit(self, commit: StoredCommit) -> StoredCommit:
        """Return the commit as it is to be stored. The caller says later how it was `numbered`."""
        stored, shares = [], []
        for index, decision in enumerate(_entries(commit)):
            value, share = recipes.value_of(decision), None
            if value is not None and (size := weigh(value)) >= SMALLEST_BYTES:
                share = self._share(decision, index, size, None)
                place = self.pending(Place(0, index))
                self._keep(Known(place, value, size, share.debt if share else 0), decision)
            stored.append(recipes.without_value(decision) if share else decision)
            shares += [share] if share else []
        return _with_decisions(commit, stored, tuple(shares)) if shares else commit

    def share_result(self, result: AttemptSucceeded, before: int) -> Input | SharedInput:
        """Return the result as it is to be stored, with references only to the records `before` a number."""
        size = weigh(result.value)
        share = self._share(result, 0, size, before) if size >= SMALLEST_BYTES else None
        return SharedInput(recipes.without_value(result), share) if share else result

    def pending(self, place: Place) -> Place:
        """Return the place, which learns its record's number if it is in the commit that is being made."""
        if not place.record:
            self._unnumbered.append(place)
        return place

    def numbered(self, number: int) -> None:
        for place in self._unnumbered:
            place.record = number
            if known := self._known.pop((0, place.index), None):
                self._known[number, place.index] = known
        self._unnumbered.clear()

    def value_at(self, key: Key) -> Value:
        return self._find(key).value

    def _find(self, key: Key) -> Known:
        if (known := self._known.get(key)) is None:
            known = self._recover(key)
            self._hold(known)
        self._known.move_to_end(key)
        return known

    def _recover(self, wanted: Key) -> Known:
        """Follow references back to whole values, and work forward, holding only what is still needed."""
        values: dict[Key, Value] = {}
        shares: dict[Key, Share] = {}
        uses, pending = Counter([wanted]), [wanted]
        while pending:
            key = pending.pop()
            if known := self._known.get(key):
                values[key] = known.value
                continue
            record = self._read(key[0])
            if share := next((share for share in record.shares if share.index == key[1]), None):
                shares[key] = share
                for source in recipes.sources(share.recipe, key[0]):
                    pending += [] if source in uses else [source]
                    uses[source] += 1
            elif key[1] < len(entries := _entries(record)):
                values[key] = recipes.value_of(entries[key[1]])
            else:
                raise _broken(key[0])

        def take(key: Key) -> Value:
            uses[key] -= 1
            return values[key] if uses[key] else values.pop(key)

        for left, key in zip(range(len(shares), 0, -1), sorted(shares), strict=True):
            values[key] = _made(share := shares[key], key[0], take)
            # The next value that is wanted is likely to be made from one of the last.
            if 1 < left < _FEWEST_KEPT:
                self._hold(Known(Place(*key), values[key], share.size, share.debt))
        value, share = values[wanted], shares.get(wanted)
        return Known(Place(*wanted), value, share.size if share else weigh(value), share.debt if share else 0)

    def _keep(self, known: Known, entry: object) -> None:
        site = _site(entry)
        self.latest[site] = known.place
        self.latest.move_to_end(site)
        if len(self.latest) > _MOST_KEPT:
            self.latest.popitem(last=False)
        self._hold(known)
        if self._met is not None:
            self._met.append(known)

    def _hold(self, known: Known) -> None:
        key = (known.place.record, known.place.index)
        self.held_bytes += known.size - (self._known[key].size if key in self._known else 0)
        self._known[key] = known
        while (kept := len(self._known)) > _MOST_KEPT or (
            self.held_bytes > _BYTES_KEPT and kept > _FEWEST_KEPT
        ):
            _, oldest = self._known.popitem(last=False)
            self.held_bytes -= oldest.size
            for part in oldest.parts or ():
                if self._by_digest.get(part.digest) is part:
                    del self._by_digest[part.digest]
            oldest.parts = None

    def _share(self, entry: Any, index: int, size: int, before: int | None) -> Share | None:
        near = list(itertools.islice(reversed(self._known.values()), _RECENT))
        if place := self.latest.get(_site(entry)):
            key = (place.record, place.index)
            # A result is stored whatever happens, so it waits for no read.
            last = self._find(key) if place.record and before is None else self._known.get(key)
            near = [last, *(known for known in near if known is not last)] if last else near
            if last and before is None and isinstance(last.value, Unloaded):
                last.value, last.parts = loaded(last.value), None
        for known in self._known.values():
            if known.parts is None:
                known.parts = list(_parts(known, known.value, (), True))
                for part in known.parts:
                    if self._by_digest.setdefault(part.digest, part).debt > part.debt:
                        self._by_digest[part.digest] = part
        found = _Search(self._by_digest, near, before).recipe(recipes.value_of(entry))
        if found is None or found.debt > max(size, _FREE_DEBT):
            return None
        for key in recipes.sources(found.recipe, 0):
            if key in self._known:
                self._known.move_to_end(key)
        return Share(index, size, found.debt + _LINK_BYTES + found.cost, found.recipe)


class _Search:
    """Looks for the shortest recipe of one value."""

    def __init__(self, by_digest: dict[int, _Part], near: Sequence[Known], before: int | None) -> None:
        self._by_digest = by_digest
        self._before = before
        self._earlier = [
            part for known in near if self._may_use(known) for part in known.parts or () if part.may_grow
        ]

    def recipe(self, value: Value, depth: int = 0, *, may_edit: bool = True) -> _Found | None:
        printed = imprint(value)
        if (size := weigh(value, printed)) < SMALLEST_BYTES:
            return None
        same = self._by_digest.get(hash(printed))
        if same and self._may_use(same) and (same.value is value or imprint(same.value) == printed):
            return _from(same, None)
        opens = depth < _DEEPEST and _is_worth_opening(value, size)
        is_few = opens and len(value) <= _FEW_MEMBERS
        ways = itertools.chain(
            self._from_members(value, depth, may_edit) if is_few else (),
            itertools.islice(self._edits(value), _MOST_EDITS_TRIED) if may_edit else (),
            self._from_members(value, depth, False) if opens and not is_few else (),
        )
        best = None
        for way in ways:
            if way.cost < (best.cost if best else size - SMALLEST_BYTES // 2):
                best = way
            if best and best.cost < SMALLEST_BYTES:
                break
        return best

    def _may_use(self, known: Known | _Part) -> bool:
        return self._before is None or 0 < known.place.record < self._before

    def _edits(self, value: Value) -> Iterator[_Found]:
        for part in self._earlier:
            if edits.resembles(value, part.value):
                yield _from(part, edits.edit_of(value, part.value))

    def _from_members(self, value: Value, depth: int, may_edit: bool) -> Iterator[_Found]:
        members = value.values() if type(value) is dict else value
        found = [self.recipe(member, depth + 1, may_edit=may_edit) for member in members]
        if any(found):
            parts = [way.recipe if way else ["value", each] for way, each in zip(found, members, strict=True)]
            recipe = ["map", dict(zip(value, parts, strict=True))] if type(value) is dict else ["list", parts]
            yield _Found(recipe, max(way.debt for way in found if way), weigh(recipe))


def _from(part: _Part, edit: Value) -> _Found:
    recipe = ["from", part.place.record, part.place.index, list(part.path), edit]
    return _Found(recipe, part.debt, weigh(recipe))


def _is_worth_opening(value: Value, size: int) -> bool:
    return type(value) in (dict, list) and (
        len(value) <= _FEW_MEMBERS or size // len(value) >= SMALLEST_BYTES // 2
    )


def _parts(of: Known, value: Value, path: Path, may_grow: bool) -> Iterator[_Part]:
    if isinstance(value, Unloaded):
        return
    printed = imprint(value)
    if (size := weigh(value, printed)) < SMALLEST_BYTES:
        return
    yield _Part(of.place, of.debt, path, value, hash(printed), may_grow)
    if len(path) < _DEEPEST and _is_worth_opening(value, size):
        for name, member in value.items() if type(value) is dict else enumerate(value):
            yield from _parts(of, member, (*path, name), may_grow and len(value) <= _FEW_MEMBERS)


def _site(entry: object) -> str:
    """Return what the entries of one step have in common from one pass to the next."""
    return f"{type(entry).__name__} {_LAST_INDEX.sub('', getattr(entry, 'path', None) or '')}"


def _entries(record: Accepted | StoredCommit) -> list[Any]:
    if isinstance(record, Accepted):
        return [record.input]
    return [decision for turn in record.turns for decision in turn.decisions]


def _with_decisions(commit: StoredCommit, decisions: list[Any], shares: tuple[Share, ...]) -> StoredCommit:
    rest = iter(decisions)
    turns = (replace(t, decisions=tuple(itertools.islice(rest, len(t.decisions)))) for t in commit.turns)
    return replace(commit, turns=tuple(turns), shares=shares)


def _made(share: Share, number: int, value_at: Callable[[Key], Value]) -> Value:
    try:
        return recipes.made(share.recipe, number, value_at)
    except (LookupError, TypeError, ValueError):
        raise _broken(number) from None


def _broken(number: int) -> WorkfileError:
    message = f"Record {number} of the run's journal refers to a value that this release cannot find there."
    return WorkfileError("unsupported.format", message)
