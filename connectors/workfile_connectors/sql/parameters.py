"""SQL as pieces of text and values, from a statement and its `params` to what a driver takes."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from workfile_celery.sdk import ActionError
from workfile_connectors.sql import values
from workfile_connectors.sql.statement import Place, Placeholder, Statement


@dataclass(frozen=True, eq=False)
class Bound:
    """A value that is sent apart from the text. `template` is the SQL around its marker."""

    value: Any
    name: str = ""
    place: Place = Place.OTHER
    template: str = "{}"


Pieces: TypeAlias = list[str | Bound]


@dataclass(frozen=True)
class ListSyntax:
    """How a database writes `IN` and `NOT IN` with no members, and what it needs before a list of rows."""

    in_nothing: str = " IN (SELECT NULL WHERE 1 = 0)"
    not_in_nothing: str = " NOT IN (SELECT NULL WHERE 1 = 0)"
    before_rows: str = ""


def fill(statement: Statement, params: Mapping[str, Any], lists: ListSyntax) -> Pieces:
    """Put each value in its placeholder. In `IN` and `ARRAY[]`, a list stands for its members."""
    words = statement.words
    slots: list[Pieces] = [[text] for text in statement.texts]
    # PostgreSQL matches an expression with its copy in GROUP BY only if they have the same parameter.
    shared = functools.cache(lambda name, place: Bound(params[name], name, place))
    emptied = []
    for placeholder in statement.placeholders:
        name, place, value = placeholder.name, placeholder.place, params[placeholder.name]
        slot = slots[placeholder.at]
        if place is Place.NULL_TEST:
            # PostgreSQL can give no type to a parameter here.
            slot.append("NULL" if value is None else "1")
        elif not isinstance(value, list | dict):
            is_in = place is Place.MEMBER and words[placeholder.opener] == "("
            matters = values.is_typed(value) and (is_in or place is Place.STORED)
            slot.append(shared(name, place if matters else Place.OTHER))
        elif place not in (Place.AFTER_IN, Place.MEMBER):
            slot.append(Bound(value, name, place))
        elif not (members := value if isinstance(value, list) else [value]):
            emptied.append(placeholder)
        elif place is Place.AFTER_IN:
            slot += ["(", *_members(name, members, lists), ")"]
        elif words[placeholder.opener] == "[":
            slot += joined([Bound(member, name)] for member in members)
        else:
            slot += _members(name, members, lists)
    for placeholder in emptied:
        _leave_out(placeholder, words, slots, lists)
    return [piece for slot in slots for piece in slot]


def _members(name: str, members: list[Any], lists: ListSyntax) -> Pieces:
    def single(value: Any, place: Place = Place.OTHER) -> Pieces:
        if isinstance(value, list | dict) and values.as_bytes(value) is None:
            advice = "Give a list of single values, or of lists that each hold one row's values."
            raise ActionError("sql.request", f"IN cannot compare with what {name} holds. {advice}")
        return [Bound(value, name, place if values.is_typed(value) else Place.OTHER)]

    if all(isinstance(member, list) for member in members):
        return [lists.before_rows, *joined(["(", *joined(map(single, row)), ")"] for row in members)]
    return joined(single(member, Place.MEMBER) for member in members)


def _leave_out(empty: Placeholder, words: Sequence[str], slots: list[Pieces], lists: ListSyntax) -> None:
    """Remove a comma beside an empty list or, if it was all that `IN` had, rewrite the condition."""
    slots[empty.at] = []
    start, end = empty.at - 1, empty.at
    if empty.place is Place.MEMBER:
        start = next(at for at in range(empty.at, -1, -1) if slots[at])
        end = next(at for at in range(empty.at, len(slots)) if slots[at])
        if "," in (words[start], words[end]):
            slots[start if words[start] == "," else end] = []
            return
        if words[start] == "[":
            return
        start -= 1
    is_negated = words[start - 1] == "not"
    for at in range(start - is_negated, end + 1):
        slots[at] = []
    slots[end] = [lists.not_in_nothing if is_negated else lists.in_nothing]


def bounds_in(pieces: Pieces) -> list[Bound]:
    """Return each value once, in the order of the numbers that `for_driver` gives them."""
    return list(dict.fromkeys(piece for piece in pieces if isinstance(piece, Bound)))


def joined(items: Iterable[Pieces]) -> Pieces:
    return [piece for item in items for piece in (", ", *item)][1:]


_MARKERS = {"qmark": "?", "format": "%s", "pyformat": "%(p{})s", "named": ":p{}", "numeric": ":{}"}


def for_driver(pieces: Pieces, paramstyle: str) -> tuple[str, tuple[Any, ...] | dict[str, Any]]:
    """Return the text and the values in a driver's style. `numeric_dollar` is PostgreSQL's own."""
    marker = _MARKERS.get(paramstyle, "${}")
    numbers: dict[Bound, int] = {}
    parts = []
    for piece in pieces:
        if isinstance(piece, Bound):
            parts.append(piece.template.format(marker.format(numbers.setdefault(piece, len(numbers) + 1))))
        else:
            parts.append(piece.replace("%", "%%") if "%" in marker else piece)
    if "p{}" in marker:
        return "".join(parts), {f"p{number}": bound.value for bound, number in numbers.items()}
    sent = numbers if "{}" in marker else [piece for piece in pieces if isinstance(piece, Bound)]
    return "".join(parts), tuple(bound.value for bound in sent)
