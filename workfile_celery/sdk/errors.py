"""How an action says that it failed, and how the SDK refuses a declaration."""

import math
from datetime import timedelta
from typing import Any

from workfile_celery.sdk.plain import NotJson, to_plain

_LONGEST_WAIT = timedelta(days=365)


class ActionError(Exception):
    """A definite failure: the action had no effect. Workflows `catch` it by `code`.

    `retry_after` is a `timedelta` or seconds. `details` becomes the workflow's `error.details`.
    """

    def __init__(
        self,
        code: str,
        message: str,
        retryable: bool = False,
        retry_after: timedelta | float | None = None,
        details: Any = None,
    ) -> None:
        super().__init__(code, message)
        self.code = str(code)
        self.message = str(message)
        self.retryable = bool(retryable)
        self.retry_after: timedelta | None = _wait(retry_after)
        self.details, remark = _plain_details(details)
        self.message += remark

    def __str__(self) -> str:
        return self.message


class Unproven(ActionError):
    """A failure after the action had begun. To a write it is ambiguous, unless a `catch` names it."""


class FileError(Unproven):
    """The content of a file could not be read or stored. To a write it is ambiguous, as any exception is."""

    def definite(self) -> ActionError:
        """Return the error to raise in its place, where the action is known to have had no effect."""
        return ActionError(self.code, self.message, self.retryable)


def _plain_details(details: Any) -> tuple[Any, str]:
    try:
        return to_plain(details), ""
    except NotJson as problem:
        # The failure matters more than its details, and must not turn into another one.
        return None, f" (Its details were dropped: the value {problem}.)"


def _wait(retry_after: timedelta | float | None) -> timedelta | None:
    if retry_after is None:
        return None
    seconds = retry_after.total_seconds() if isinstance(retry_after, timedelta) else float(retry_after)
    if math.isnan(seconds):
        return None
    return timedelta(seconds=min(max(seconds, 0), _LONGEST_WAIT.total_seconds()))


class UnknownOutcome(Exception):
    """The action may or may not have had its effect, as when the reply to a request is lost.

    `code` and `details` describe the error that left it open, and reach the workflow in the details of
    `action.unknown`. No further attempt is made before `retry_after`.
    """

    def __init__(
        self,
        message: str = "The outcome of the action is unknown.",
        *,
        code: str | None = None,
        retry_after: timedelta | float | None = None,
        details: Any = None,
    ) -> None:
        super().__init__(message)
        self.code = None if code is None else str(code)
        self.retry_after: timedelta | None = _wait(retry_after)
        self.details, remark = _plain_details(details)
        self.message = str(message) + remark


class Deferred(Exception):
    """The action did nothing, and is to be attempted again at `until_ms`. No retry is spent."""

    def __init__(self, until_ms: int) -> None:
        super().__init__(until_ms)
        self.until_ms = until_ms


class DeclarationError(TypeError):
    """A connector declares something that no manifest can say."""
