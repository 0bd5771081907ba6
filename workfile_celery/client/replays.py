"""Replaying a stored run, or an exported history."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from workfile_celery.client.session import Session
from workfile_celery.engine.decisions import RunEnded
from workfile_celery.engine.inputs import Moved, RunCreated
from workfile_celery.engine.program import Program
from workfile_celery.engine.replay import Divergence, replay
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, apply_turn
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import canonical, times
from workfile_celery.plan.workflow import Plan
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime.programs import prepare
from workfile_celery.runtime.views.history import History

LARGEST_HISTORY_BYTES: Final = 2**31
# The engine trusts its journal, and a file may have been edited.
_INCOHERENT: Final = (LookupError, AssertionError, AttributeError, TypeError, ValueError, StopIteration)


@dataclass(frozen=True)
class Replayed:
    run: str
    decisions: int
    divergence: Divergence | None
    ended: bool = False


def replay_run(session: Session, run: str, against: Path | Plan | None) -> Replayed:
    history = History(session.store, run)
    turns = [turn for turn, _ in history.read()]
    if not turns:
        return Replayed(run, 0, None)
    return _replay(session, turns, against, complete=not history.more)


def replay_turns(session: Session, turns: Iterable[Turn], against: Path | None) -> Replayed:
    """With `against`, this needs no Redis. It goes through the turns several times."""
    needs_file = "Give the workflow's file, or its plan, with --against."
    if against is None and session.is_embedded:
        raise WorkfileError("plan.not_found", f"A history names its plan, but does not hold it. {needs_file}")
    check_coherent(turns)
    try:
        return _replay(session, turns, against, complete=False)
    except WorkfileError as refusal:
        if against is None and refusal.code in ("plan.not_found", "redis.unreachable"):
            raise WorkfileError(refusal.code, f"{refusal.message.rstrip('.')}. {needs_file}") from None
        raise
    except _INCOHERENT:
        message = "The history is damaged: it holds a value that no run of this workflow could have recorded."
        raise WorkfileError("history.invalid", message) from None


def check_coherent(turns: Iterable[Turn]) -> None:
    """Entries that were lost or moved must not be mistaken for a difference in the workflow."""
    state = State()
    for number, turn in enumerate(turns):
        try:
            if number and isinstance(turn.input, RunCreated):
                raise ValueError
            apply_turn(state, turn)
        except _INCOHERENT:
            at = times.timestamp_at(turn.at_ms)
            message = f"The history is damaged: an entry at {at} does not follow from those before it."
            raise WorkfileError("history.invalid", message) from None


def _replay(
    session: Session, turns: Iterable[Turn], against: Path | Plan | None, *, complete: bool
) -> Replayed:
    created = next((turn.input for turn in turns), None)
    if not isinstance(created, RunCreated):
        raise WorkfileError("history.invalid", "A history must begin with its run_created entry.")
    digests = [created.digest, *(turn.input.digest for turn in turns if isinstance(turn.input, Moved))]
    compared = set(digests)
    program_of: Callable[[RunCreated], Program | None]
    if against is None:
        program_of = session.runtime.programs.of
    else:
        plan = plan_of(session.project, against) if isinstance(against, Path) else against
        label = against if isinstance(against, Path) else plan.workflow.name
        # Of a run that was moved, it stands for its own part, or else for the last.
        compared = {canonical.digest(plan)} & compared or {digests[-1]}

        def program_of(run: RunCreated) -> Program | None:
            return prepare(plan, run.limits, _callee(plan, run, label)) if run.digest in compared else None

    decisions, digest = 0, created.digest
    for turn in turns:
        digest = turn.input.digest if isinstance(turn.input, Moved) else digest
        decisions += len(turn.decisions) if digest in compared else 0
    ended = any(isinstance(decision, RunEnded) for turn in turns for decision in turn.decisions)
    divergence = replay(program_of(created), turns, complete=complete, program_of=program_of)
    return Replayed(created.run, decisions, divergence, ended)


def _callee(plan: Plan, created: RunCreated, against: Path | str) -> str | None:
    """A child run replays against its own file, or against that of a workflow that calls it."""
    if created.callee is None or created.callee in plan.callees:
        return created.callee
    named = [digest for digest, callee in plan.callees.items() if callee.answers_to(created.workflow)]
    if plan.workflow.answers_to(created.workflow) or not named:
        return None
    if len(named) > 1:
        raise WorkfileError(
            "usage", f"{against} calls several workflows named {created.workflow}. Give its file."
        )
    return named[0]
