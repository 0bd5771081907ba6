"""Python values as a workflow's: JSON, with typed text for a `Decimal`, a `UUID`, a `date` and the like."""

import dataclasses
import enum
import math
import sys
from collections.abc import Mapping

from workfile_celery.plan.typed import TYPED, Numeral, typed, untyped
from workfile_celery.plan.values import MAX_DEPTH, Value

# Python refuses to print a very long integer in decimal.
_MOST_BITS_SHOWN = 4_096


class NotJson(ValueError):
    """Its message completes "the value ...", and quotes no part of the value."""


def is_pydantic_model(kind: object) -> bool:
    # If nobody has imported pydantic, there are no models.
    module = sys.modules.get("pydantic.main")
    return module is not None and isinstance(kind, type) and issubclass(kind, module.BaseModel)


def to_plain(value: object, depth: int = 0) -> Value:
    """A copy that shares no list or map with `value`."""
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bool:
        return value
    if depth > MAX_DEPTH:
        raise NotJson(f"holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {_key(key): to_plain(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, depth + 1) for item in value]
    if isinstance(value, enum.Enum):
        return to_plain(value.value, depth + 1)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: to_plain(getattr(value, f.name), depth + 1) for f in dataclasses.fields(value)}
    if is_pydantic_model(kind):
        return to_plain(value.model_dump(by_alias=True, warnings=False), depth)  # type: ignore[attr-defined]
    return _scalar(value)


def as_json(value: object) -> Value:
    """Return the value as JSON and no more, with the text of each `Decimal`, `datetime` and the like."""
    return untyped(to_plain(value))


def likeness(value: object, inside: tuple[int, ...] = ()) -> Value:
    """Return JSON that shows any value to a person: each part that JSON cannot hold is written as text."""
    if id(value) in inside or len(inside) >= MAX_DEPTH // 2:
        return "..."
    inside = (*inside, id(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    elif is_pydantic_model(type(value)):
        value = value.model_dump(by_alias=True, warnings=False)  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        return {likeness(str(key)): likeness(member, inside) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [likeness(item, inside) for item in value]
    if isinstance(value, int) and value.bit_length() > _MOST_BITS_SHOWN:
        return hex(value)
    try:
        plain = to_plain(value) if not isinstance(value, bytes) else str(value)
    except NotJson:
        plain = str(value)
    return plain.encode(errors="backslashreplace").decode() if isinstance(plain, str) else plain


def _scalar(value: object) -> Value:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson("holds NaN or infinity, which JSON cannot")
        return value if type(value) is Numeral else float(value)
    if isinstance(value, str):
        return value if type(value) in TYPED else str.__str__(value)
    if isinstance(value, int):
        return int(value)
    try:
        if (text := typed(value)) is not None:
            return text
    except ValueError as error:
        raise NotJson(f"holds a {type(value).__name__} that a workflow cannot: {error}") from None
    # Celery sends what `gettext_lazy` and `reverse_lazy` give as text, so code that moves here has them.
    if (lazy := sys.modules.get("django.utils.functional")) and isinstance(value, lazy.Promise):
        return str.__str__(str(value))
    raise NotJson(f"holds a Python {type(value).__name__}, which is not JSON")


def _key(key: object) -> str:
    if isinstance(key, enum.Enum):
        key = key.value
    if not isinstance(key, str):
        raise NotJson(f"has a key that is a Python {type(key).__name__}; keys must be strings")
    return str.__str__(key)
