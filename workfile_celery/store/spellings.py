"""The ways in which a decimal or a uuid may be spelt, so that an event and a wait meet in the index.

An event is indexed before any schema types it: `19.9`, `"19.90"` and `"19.9"` may all turn out to be the
decimal that a wait wants. So the wait also looks under the decimal's shortest text, and the event is also
indexed under the shortest text of whatever may be one. Other values have one spelling, and cost nothing more.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from workfile_celery.engine.decisions import Filter
from workfile_celery.plan.typed import DecimalText, Numeral, UuidText
from workfile_celery.plan.values import Secret, Value, identity, reveal

# Enough for four matched values that each have two spellings.
_MOST_COMBINATIONS: Final = 16
_PADDED: Final = re.compile(r"-?[0-9]{1,500}\.[0-9]{0,499}0")


def spelt_filters(filters: Iterable[Filter]) -> Iterator[Filter]:
    """Yield each filter, and after it those that find the same events under another spelling."""
    for wanted in filters:
        yield wanted
        # An event that is offered to a fresh filter must have its very text.
        change = _decimal_as_shortest if wanted.fresh else _text_as_shortest
        for match in _combinations(wanted.match, [change])[1:]:
            yield replace(wanted, match=match)


def spelt_values(values: dict[str, Value]) -> list[dict[str, Value]]:
    """Return an event's matched values, as they are and in each other spelling that a wait may look for."""
    return _combinations(values, [_as_shortest, _decimal_as_text])


def _combinations(
    values: dict[str, Value], changes: list[Callable[[Value], Value]]
) -> list[dict[str, Value]]:
    choices = [_choices(value, changes) for value in values.values()]
    combinations = itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS)
    return [dict(zip(values, combination, strict=True)) for combination in combinations]


def _choices(value: Value, changes: list[Callable[[Value], Value]]) -> list[Value]:
    others = [other for change in changes if (other := _changed(value, change)) is not value]
    if not others:
        return [value]
    return list({identity(reveal(each)): each for each in (value, *others)}.values())


def _changed(value: Value, change: Callable[[Value], Value]) -> Value:
    if type(value) is Secret:
        inside = _changed(value.value, change)
        return value if inside is value.value else Secret(inside)
    if type(value) is list:
        return [_changed(item, change) for item in value]
    if type(value) is dict:
        return {key: _changed(member, change) for key, member in value.items()}
    return change(value)


def _shortest(text: str) -> str:
    return text.rstrip("0").removesuffix(".") if "." in text else str(text)


def _decimal_as_shortest(value: Value) -> Value:
    return _shortest(value) if type(value) is DecimalText else value


def _text_as_shortest(value: Value) -> Value:
    """A wait may want as text, such as a uuid in upper case, what the event has as a decimal or a uuid."""
    return _as_shortest(value) if isinstance(value, str) else value


def _decimal_as_text(value: Value) -> Value:
    return str(value) if type(value) is DecimalText else value


def _as_shortest(value: Value) -> Value:
    if type(value) is DecimalText or (type(value) is str and _PADDED.fullmatch(value)):
        return _shortest(value)
    if type(value) is str and len(value) in (32, 36):
        with suppress(ValueError):
            return UuidText.parse(value)
    if type(value) is Numeral:
        with suppress(ValueError):
            # As a number, it is found only if a float holds all of its digits.
            exact = DecimalText.parse(value.digits)
            return value if identity(exact) == identity(value) else _shortest(exact)
    return value
