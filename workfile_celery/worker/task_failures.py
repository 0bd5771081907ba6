"""A failed attempt as Celery and Flower see it: a failed task."""

from workfile_celery.engine.inputs import AttemptFailed, AttemptOutcome, AttemptUnknown


class AttemptFailure(Exception):
    """Ends the task of an attempt whose failure has been stored. It has the error's code alone.

    The message is left out, since it may quote a run's data.
    """


def raise_if_failed(outcome: AttemptOutcome | None) -> None:
    if isinstance(outcome, AttemptFailed):
        raise AttemptFailure(outcome.code)
    if isinstance(outcome, AttemptUnknown):
        is_late = outcome.cause in ("timeout", "deadline")
        raise AttemptFailure(outcome.code or ("action.timeout" if is_late else "action.unknown"))
