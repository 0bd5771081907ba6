"""Replaying a stored run, or an exported history."""

from dataclasses import dataclass
from pathlib import Path

from workfile_celery.client.session import Session
from workfile_celery.client.sources import plan_of
from workfile_celery.engine.decisions import RunEnded
from workfile_celery.engine.inputs import RunCreated
from workfile_celery.engine.replay import Divergence, replay
from workfile_celery.engine.turns import Turn
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.history import History
from workfile_celery.runtime.programs import prepare


@dataclass(frozen=True)
class Replayed:
    run: str
    decisions: int
    divergence: Divergence | None


def replay_run(session: Session, run: str, against: Path | None) -> Replayed:
    history = History(session.store, run)
    turns = [turn for turn, _ in history.read()]
    if not turns:
        return Replayed(run, 0, None)
    return _replay(session, turns, against, complete=not history.more)


def replay_turns(session: Session, turns: list[Turn], against: Path | None) -> Replayed:
    """With `against`, this needs no Redis."""
    ended = any(isinstance(decision, RunEnded) for turn in turns for decision in turn.decisions)
    return _replay(session, turns, against, complete=ended)


def _replay(session: Session, turns: list[Turn], against: Path | None, *, complete: bool) -> Replayed:
    created = turns[0].input if turns else None
    if not isinstance(created, RunCreated):
        raise WorkfileError("history.invalid", "A history must begin with its run_created entry.")
    if against is None:
        program = session.runtime.programs.of(created)
    else:
        program = prepare(plan_of(session.project, against), created.limits)
    decisions = sum(len(turn.decisions) for turn in turns)
    return Replayed(created.run, decisions, replay(program, turns, complete=complete))
