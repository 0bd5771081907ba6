"""Run-time values: JSON, in which any part may be wrapped as a secret.

Timestamps and durations are strings in their canonical form (see `times`); only static types tell
them from other text. A decimal, uuid or date is a string too, of a class that says so (see `typed`).
Values are shared between scopes and never mutated.
"""

import json
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from workfile_celery.plan.typed import TYPED, DecimalText, Numeral, NumericText, UuidText, untyped
from workfile_celery.plan.unloaded import Unloaded, opened

Value: TypeAlias = Any

MAX_DEPTH: Final = 100
WITHHELD_TEXT: Final = "[withheld]"


class Secret:
    """A sensitive value. It prints as a marker, and no encoder takes it by accident."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value: Value = reveal(value)

    def __repr__(self) -> str:
        return WITHHELD_TEXT

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and equal(self.value, other.value)


class Withheld:
    """The place of a secret that has been discarded or was not decrypted."""

    __slots__ = ()

    def __repr__(self) -> str:
        return WITHHELD_TEXT


WITHHELD: Final = Withheld()


class ValueWithheld(Exception):
    """The real value behind `WITHHELD` was needed."""


class Fault(Exception):
    """A value could not be produced. It fails the step with `code`."""

    def __init__(self, message: str, code: str = "flow.expression") -> None:
        super().__init__(message)
        self.message = message
        self.code = code


def reveal(value: Value) -> Value:
    """Plain JSON with every secret unwrapped. Raises `ValueWithheld` if one is gone."""
    kind = type(value)
    if kind is dict:
        return {key: reveal(member) for key, member in value.items()}
    if kind is list:
        return [reveal(item) for item in value]
    if kind is Secret:
        return value.value
    if kind is Withheld:
        raise ValueWithheld
    return value


def conceal(value: Value) -> Value:
    """Plain JSON that is safe to show: every secret becomes `{"$withheld": true}`."""
    kind = type(value)
    if kind is dict:
        return {key: conceal(member) for key, member in value.items()}
    if kind is list or kind is tuple:
        return [conceal(item) for item in value]
    if isinstance(value, Unloaded):
        return conceal(value.load())
    return {"$withheld": True} if kind is Secret or kind is Withheld else value


def without_types(value: Value) -> Value:
    """As `untyped`, inside secrets too."""
    kind = type(value)
    if kind is dict:
        return {key: without_types(member) for key, member in value.items()}
    if kind is list:
        return [without_types(item) for item in value]
    return Secret(untyped(value.value)) if kind is Secret else untyped(value)


def hidden_parts(value: Value) -> Iterator[Secret | Withheld]:
    kind = type(value)
    if kind is dict or kind is list:
        for part in value.values() if kind is dict else value:
            yield from hidden_parts(part)
    elif kind is Secret or kind is Withheld:
        yield value
    elif isinstance(value, Unloaded) and value.may_hold_secrets:
        yield from hidden_parts(opened(value))


def is_sensitive(value: Value) -> bool:
    return next(hidden_parts(value), None) is not None


def member_at(value: Value, dotted_path: str) -> Value:
    """The plain value at a path of member names, or null."""
    for name in dotted_path.split("."):
        if type(value) is Secret or value is WITHHELD:
            value = reveal(value)
        value = value.get(name) if type(value) is dict else None
    return reveal(value)


def equal(left: Value, right: Value) -> bool:
    """JSON equality: `1 == 1.0`, but unlike in Python `1 != true`.

    A decimal or a uuid equals whatever JSON spells it, since that is how it comes from outside.
    """
    if type(left) is dict and type(right) is dict:
        return left.keys() == right.keys() and all(equal(member, right[key]) for key, member in left.items())
    if type(left) is list and type(right) is list:
        return len(left) == len(right) and all(map(equal, left, right))
    if type(left) in _SPELT_MANY_WAYS:
        return _spells(right, left)
    if type(right) in _SPELT_MANY_WAYS:
        return _spells(left, right)
    return (type(left) is bool) == (type(right) is bool) and bool(left == right)


_SPELT_MANY_WAYS: Final = frozenset({DecimalText, UuidText})


def _spells(other: Value, known: DecimalText | UuidText) -> bool:
    if type(other) is int:
        return type(known) is DecimalText and known.python() == other
    if isinstance(other, float) and type(known) is DecimalText:
        other = other.digits if type(other) is Numeral else repr(other)
    try:
        return isinstance(other, str) and known.parse(other).python() == known.python()
    except ValueError:
        return False


def identity(value: Value) -> str:
    """Text that two plain values share exactly when they are `equal`, short of text that spells a decimal."""
    return json.dumps(_with_whole_numbers(value), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _with_whole_numbers(value: Value) -> Value:
    if type(value) is dict:
        return {key: _with_whole_numbers(member) for key, member in value.items()}
    if type(value) is list:
        return [_with_whole_numbers(item) for item in value]
    if type(value) is DecimalText:
        return _as_number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_number(text: DecimalText) -> Value:
    """The int or float that equals it, or else its shortest text."""
    number = NumericText(text).untyped()
    return number.rstrip("0") if isinstance(number, str) else number


def check_size(value: Value, limit_bytes: int) -> int:
    """Return the rough size of the value's JSON, or raise `Fault` if it is too large or nested too deeply.

    It counts rather than encodes: a small expression can build an enormous value from shared parts.
    """
    size = 0
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Value] = []
        for part in level:
            if type(part) is Secret:
                part = part.value
            kind = type(part)
            if kind is str:
                size += 2 + (len(part) if part.isascii() else len(part.encode(errors="replace")))
            elif kind is list:
                size += 1 + len(part)
                below += part
            elif kind is dict:
                size += 1 + 4 * len(part) + sum(map(len, part))
                below += part.values()
            elif kind in TYPED:
                size += 2 + len(part)
            else:
                size += 1 + part.bit_length() * 3 // 10 if kind is int else 4
            if size > limit_bytes:
                raise Fault(
                    f"The value is larger than {limit_bytes} bytes (limits.value_bytes).", "flow.limit"
                )
        if not below:
            return size
        level = below
    raise Fault(f"The value is nested more than {MAX_DEPTH} levels deep.", "flow.limit")


def kind_of(value: Value) -> str:
    """What to call a value in a message, without showing it."""
    return "null" if value is None else _NOUNS.get(type(value), f"a Python {type(value).__name__}")


_NOUNS: Final[dict[type, str]] = {
    str: "a string",
    bool: "a bool",
    int: "an int",
    list: "a list",
    dict: "a map",
    **dict.fromkeys((float, Numeral), "a number"),
    **{kind: kind.noun for kind in TYPED},
}
