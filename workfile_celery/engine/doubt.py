"""A failure is definite only if something shows that nothing happened. Any other write is in doubt.

Whoever performs an attempt applies that rule before the outcome is stored. The journal then holds the
verdict, and a replay needs no knowledge of errors.
"""

import itertools
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from workfile_celery.engine.inputs import AttemptFailed, AttemptOutcome, AttemptUnknown, Failure
from workfile_celery.engine.state import Attempts, State
from workfile_celery.plan import nodes

UNKNOWN: Final = "action.unknown"
# An action that ends with one of these has run: it raised an exception, or its result could not be kept.
UNPROVEN_CODES: Final = ("action.error", "action.output", "flow.limit")
# Between the path of a call and that of a step in its child run.
CHILD_SEPARATOR: Final = "/"
# How many of a run's writes in doubt are told to its caller, and to `workflow.changed`.
MOST_TOLD: Final = 100


@dataclass(frozen=True, slots=True)
class Stakes:
    """What the verdict on one attempt depends on, besides the way that it ended."""

    node: nodes.Action
    writes: bool
    earlier_doubt: bool


def as_recorded(
    failed: AttemptFailed, stakes: Stakes, *, proven: bool, quiet_in_ms: int
) -> AttemptFailed | AttemptUnknown:
    """Return the input to store for a failure. It is `proven` if it shows that nothing happened.

    A `catch` that names the very code is the author's word for that. A glob is not.
    """
    if stakes.writes and not (proven or is_named(stakes.node, failed.code)):
        return as_unknown(failed, quiet_in_ms)
    return replace(
        failed,
        waits_in_full=bool(failed.retry_after_ms) and stakes.node.retry.honor_retry_after,
        after_doubt=stakes.writes and stakes.earlier_doubt and not failed.retryable,
    )


def after_checkpoint(outcome: AttemptOutcome, stakes: Stakes) -> AttemptOutcome:
    """Return the outcome of an attempt whose step has saved a checkpoint.

    No failure then shows that a write had no effect. It is in doubt until an attempt succeeds.
    """
    if not (isinstance(outcome, AttemptFailed) and stakes.writes) or is_named(stakes.node, outcome.code):
        return outcome
    return replace(outcome, partial=True, after_doubt=not outcome.retryable)


def as_unknown(failed: AttemptFailed, quiet_in_ms: int) -> AttemptUnknown:
    return AttemptUnknown(
        failed.path,
        failed.attempt,
        "error",
        failed.message,
        quiet_in_ms,
        failed.code,
        failed.details,
        failed.retry_after_ms,
    )


def is_named(node: nodes.Action, code: str) -> bool:
    return any(code in handler.codes for handler in node.catch)


def unknown_failure(path: str, attempts: Attempts, message: str, *, released: bool = False) -> Failure:
    """The failure of a write in doubt. Its details are the last attempt's, with its `cause` and `code`."""
    last = attempts.outcome
    assert isinstance(last, AttemptFailed | AttemptUnknown)
    details = last.details if isinstance(last.details, dict) else {}
    cause = last.cause if isinstance(last, AttemptUnknown) else "partial" if last.partial else "earlier"
    return Failure(path, UNKNOWN, message, details | {"cause": cause, "code": last.code}, released)


def told_in_doubt(state: State) -> tuple[Failure, ...]:
    return tuple(itertools.islice(state.in_doubt.values(), MOST_TOLD))
