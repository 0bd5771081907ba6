"""A program's arguments, checked and put in the form that the operations take."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias, cast
from uuid import UUID

from workfile_celery.client.selection import Selector
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import Value
from workfile_celery.runtime.views import ENDED, UNFINISHED
from workfile_celery.sdk.plain import NotJson, to_plain

# A moment, or a time ago. Text is read as `--since` reads it.
When: TypeAlias = datetime | timedelta | str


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
) -> Selector:
    if status not in (None, *UNFINISHED, *ENDED):
        raise WorkfileError("usage", f"status is one of {', '.join(UNFINISHED + ENDED)}, not {status!r}.")
    return Selector(workflow, status, code, step, _when(since, "since"), _when(until, "until"))


def _when(given: When | None, name: str) -> str | None:
    if not isinstance(given, datetime | timedelta | str | None):
        kind = type(given).__name__
        raise WorkfileError(
            "usage", f"{name} is a datetime, a timedelta or text, and not of the type {kind}."
        )
    if isinstance(given, datetime) and given.utcoffset() is None:
        raise WorkfileError("usage", f"{name} is a datetime without a time zone, so it names no one moment.")
    return None if given is None else str(plain(given, f"argument {name}", "usage"))
