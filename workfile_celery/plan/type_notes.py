"""A record as JSON for others to read, with its typed values as text and their types noted beside them.

The notes are the member `types`, such as `[{"at": ["value", "total"], "type": "decimal"}]`. They stand
outside all of the record's data, so no data can pass for one.
"""

import os
from typing import Any, Final

import msgspec

from workfile_celery.plan.decimals import parse_decimal
from workfile_celery.plan.typed import BY_TAG, DecimalText, Numeral, Typed, typed, untyped
from workfile_celery.plan.values import Value, conceal

_NOTES: Final = "types"


def with_type_notes(record: msgspec.Struct) -> dict[str, Value]:
    """Return the record's fields, with secrets concealed. A record that has no typed value has no notes."""
    found: dict[str, Typed | Numeral] = {}

    def set_aside(part: object) -> Value:
        if not isinstance(part, Typed | Numeral):
            return conceal(part)
        place = os.urandom(12).hex()
        found[place] = part
        return place

    fields: dict[str, Value] = msgspec.to_builtins(record, enc_hook=set_aside)
    if not found:
        return fields
    notes: list[dict[str, Value]] = []

    def put_back(value: Value, at: list[str | int]) -> Value:
        if type(value) is dict:
            return {key: put_back(member, [*at, key]) for key, member in value.items()}
        if type(value) is list or type(value) is tuple:
            return [put_back(item, [*at, index]) for index, item in enumerate(value)]
        if type(value) is not str or (part := found.get(value)) is None:
            return value
        notes.append({"at": at, "type": part.tag} | ({} if part.stored() == part else {"as": part.stored()}))
        return untyped(part)

    return {**put_back(fields, []), _NOTES: notes}


def apply_type_notes(fields: dict[str, Value]) -> None:
    """Take the notes out of `fields`, and give the values their types. Raises `ValueError` for a bad note."""
    try:
        for note in fields.pop(_NOTES, ()):
            *path, last = note["at"]
            holder: Any = fields
            for part in path:
                holder = holder[part]
            holder[last] = _checked(BY_TAG[note["type"]], note.get("as", holder[last]))
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"its `{_NOTES}` name a value or a type that is not there") from None


def _checked(kind: type[Typed] | type[Numeral], stored: str) -> Value:
    if issubclass(kind, Numeral | DecimalText):
        parse_decimal(stored)
    restored = kind.restore(stored)
    return restored if isinstance(restored, Numeral) else typed(restored.python())
