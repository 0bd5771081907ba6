"""Abandoning an attempt that hangs."""

from workfile_celery.engine.inputs import AttemptClaimed, AttemptUnknown
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime import decider
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.views.history import History
from workfile_celery.store import abandoning


def abandon(runtime: Runtime, run: str, path: str, attempt: int | None, by: str | None) -> int:
    """Make the attempt ambiguous, have its slot freed, and return its number.

    By default it is the step's latest that a worker has claimed and not answered. The step, or the whole run,
    may have gone on without it.
    """
    store, history = runtime.store, History(runtime.store, run)
    claims = [(turn.input, at_ms) for turn, at_ms in history.read() if _is_claim_of(turn.input, path)]
    claims += [(each.input, each.at_ms) for each in history.waiting if _is_claim_of(each.input, path)]
    for claim, claimed_ms in reversed(claims):
        assert isinstance(claim, AttemptClaimed)
        if attempt in (None, claim.attempt) and abandoning.is_unanswered(store, run, claim):
            unknown = AttemptUnknown(path, claim.attempt, "abandoned", by=by)
            if not abandoning.abandon(store, run, claim, claimed_ms, unknown):
                break
            decider.deliver(runtime, run, None)
            return claim.attempt
    raise not_running(run, path, attempt)


def not_running(run: str, path: str, attempt: int | None) -> WorkfileError:
    which = "an attempt" if attempt is None else f"attempt {attempt}"
    message = f"No worker is running {which} of {path} in run {run}. See: workfile show {run}"
    return WorkfileError("run.not_running", message)


def _is_claim_of(input: object, path: str) -> bool:
    return isinstance(input, AttemptClaimed) and input.path == path
