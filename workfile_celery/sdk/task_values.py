"""The values that an existing task is sent, in the forms that its serializer can carry."""

from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from workfile_celery.plan.typed import to_python, untyped
from workfile_celery.sdk.errors import ActionError
from workfile_celery.sdk.plain import to_plain

# Celery's JSON writes each of these as a map with the keys of `_ENVELOPE`, and its worker reads it back.
_CARRIED_BY_JSON: Final = (Decimal, UUID, datetime, date, time, bytes)
_ENVELOPE: Final = {"__type__", "__value__"}


def task_arguments(loaded: Mapping[str, Any], serializer: str) -> dict[str, Any]:
    """Return the arguments as `serializer` can carry them. What it has no form for goes as its text.

    Raises `ActionError` for data that the task's worker would mistake for one of Celery's own envelopes.
    """
    if serializer == "pickle":
        return dict(loaded)
    plain = to_plain(loaded)
    arguments: dict[str, Any] = _for_json(plain) if serializer == "json" else _for_others(plain)
    return arguments


def _for_json(value: Any) -> Any:
    if type(value) is list:
        return [_for_json(item) for item in value]
    if type(value) is not dict:
        return _carried(value, _CARRIED_BY_JSON)
    if value.keys() == _ENVELOPE:
        message = (
            "An argument holds a map with just the keys __type__ and __value__, "
            "which Celery would hand to the task as another type."
        )
        raise ActionError("action.input", message)
    return {key: _for_json(member) for key, member in value.items()}


def _for_others(value: Any) -> Any:
    if type(value) is list:
        return [_for_others(item) for item in value]
    if type(value) is dict:
        return {key: _for_others(member) for key, member in value.items()}
    return _carried(value, (datetime, bytes))


def _carried(scalar: Any, kinds: tuple[type, ...]) -> Any:
    native = to_python(scalar)
    return native if isinstance(native, kinds) else untyped(scalar)
