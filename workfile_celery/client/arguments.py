"""A program's arguments, checked and put in the form that the operations take."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias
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
    return plain(supplied, "inputs", "invocation.inputs")


def key(given: str | UUID | None) -> str | None:
    """Return an id or an idempotency key, for which a `UUID` and its text are the same."""
    return str(given) if isinstance(given, UUID) else given


def event_id(given: Any) -> str | None:
    id = key(given)
    if id is None or (isinstance(id, str) and id):
        return id
    raise WorkfileError("invocation.trigger", "An event's id must be a string that is not empty.")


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
    if isinstance(given, datetime) and given.utcoffset() is None:
        raise WorkfileError("usage", f"{name} is a datetime without a time zone, so it names no one moment.")
    return None if given is None else str(plain(given, f"argument {name}", "usage"))
