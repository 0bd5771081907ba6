"""A program's arguments, checked and put in the form that the operations take."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias, cast
from uuid import UUID

from workfile_celery.client.selection import Selector
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.labels import is_name, spelt_number
from workfile_celery.plan.values import Value, kind_of
from workfile_celery.runtime.views import ENDED, UNFINISHED
from workfile_celery.sdk.plain import NotJson, to_plain

# A moment, or a time ago. Text is read as `--since` reads it.
When: TypeAlias = datetime | timedelta | str
LabelsWanted: TypeAlias = Mapping[str, str | int | UUID | Decimal | date]


def plain(value: Any, subject: str, code: str) -> Value:
    """Return the value as an action's result would be taken, or refuse it with this code."""
    try:
        return to_plain(value)
    except NotJson as problem:
        raise WorkfileError(code, f"The {subject} {problem}.") from None


def plain_inputs(inputs: Any) -> Value:
    supplied = {} if inputs is None else dict(inputs) if isinstance(inputs, Mapping) else inputs
    return plain(supplied, "argument inputs", "invocation.inputs")


def text(given: object, name: str, code: str = "usage") -> str:
    """Return it as a plain `str`, which a member of `TextChoices` is not."""
    if not isinstance(given, str):
        raise WorkfileError(code, f"{name} must be a string, and is of the type {type(given).__name__}.")
    return str.__str__(given)


def key(given: str | UUID | None, name: str, code: str = "usage") -> str | None:
    """Return an id or an idempotency key, for which a `UUID` and its text are the same.

    A blank one is a missing header or column, and would make repeats of calls that have nothing in common.
    """
    if given is None:
        return None
    if not (found := text(str(given) if isinstance(given, UUID) else given, name, code)).strip():
        raise WorkfileError(code, f"{name} is empty. If there is none, pass None.")
    return found


def idempotency_key(given: str | int | UUID | None) -> Any:
    """Return the key. A whole number, such as a primary key, is stored as one, and differs from its text."""
    return given if type(given) is int else key(cast("str | UUID | None", given), "idempotency_key")


def event_id(given: str | UUID | None) -> str | None:
    return key(given, "An event's id", "invocation.trigger")


def flag(given: object, name: str) -> bool:
    """Refuse what is only truthy: a form's "false" must not repeat a payment, or make a run a dry one."""
    if given not in (None, False, True):
        raise WorkfileError("usage", f"{name} must be True or False, not {given!r}.")
    return bool(given)


def seconds(timeout: float | timedelta | None) -> float | None:
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    if timeout is not None and (not isinstance(timeout, int | float) or math.isnan(timeout)):
        raise WorkfileError("usage", f"timeout is a number of seconds or a timedelta, not {timeout!r}.")
    return timeout


def paths(given: str | Sequence[str]) -> list[str]:
    """Return step paths as a list. One alone must not be taken letter by letter, for `*` accepts any."""
    return [given] if isinstance(given, str) else list(given)


def selector(
    workflow: str | None,
    status: str | None,
    code: str | None,
    step: str | None,
    since: When | None,
    until: When | None,
    labels: LabelsWanted | None = None,
    search: str | int | UUID | None = None,
    version: int | str | None = None,
) -> Selector:
    if status not in (None, *UNFINISHED, *ENDED):
        raise WorkfileError("usage", f"status is one of {', '.join(UNFINISHED + ENDED)}, not {status!r}.")
    if not isinstance(labels, Mapping | None):
        raise WorkfileError("usage", f"labels maps names to values, and is not a {type(labels).__name__}.")
    if faulty := [name for name in labels or () if not is_name(text(name, "A label's name"))]:
        raise WorkfileError("usage", f"{faulty[0]!r} cannot name a label.")
    return Selector(
        workflow,
        status,
        code,
        step,
        _when(since, "since"),
        _when(until, "until"),
        tuple(f"{text(name, 'A name')}={_as_label(held, name)}" for name, held in (labels or {}).items()),
        None if search is None else _as_label(search, "search"),
        None if version is None else _as_label(version, "version"),
    )


def _as_label(given: object, name: str) -> str:
    """Return the value as a label would hold it. None is refused, since it would widen a selection."""
    value = plain(given, f"value for {name}", "usage")
    if not isinstance(value, str | int | float):
        raise WorkfileError("usage", f"The value for {name} must be a scalar, not {kind_of(value)}.")
    return str.__str__(value) if isinstance(value, str) else spelt_number(value)


def _when(given: When | None, name: str) -> str | None:
    if not isinstance(given, datetime | timedelta | str | None):
        kind = type(given).__name__
        raise WorkfileError(
            "usage", f"{name} is a datetime, a timedelta or text, and not of the type {kind}."
        )
    if isinstance(given, datetime) and given.utcoffset() is None:
        raise WorkfileError("usage", f"{name} is a datetime without a time zone, so it names no one moment.")
    return None if given is None else str(plain(given, f"argument {name}", "usage"))
