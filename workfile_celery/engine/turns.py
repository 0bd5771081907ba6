"""A turn: the clock is read, at most one input is taken, and decisions follow. Journals are made of turns."""

from collections.abc import Iterator
from dataclasses import dataclass

from workfile_celery.engine.announcing import announcements, change_of_hold, change_of_suspension, changes_by
from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.apply_inputs import apply_input
from workfile_celery.engine.decide import decide
from workfile_celery.engine.decisions import Decision
from workfile_celery.engine.effects import (
    Effect,
    effects_after_move,
    effects_before_move,
    effects_of,
    effects_of_input,
    effects_of_status,
)
from workfile_celery.engine.inputs import Input, Moved
from workfile_celery.engine.program import Program
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State


@dataclass(frozen=True, slots=True)
class Turn:
    at_ms: int
    input: Input | None
    decisions: tuple[Decision, ...]


def begin_turn(state: State, at_ms: int, input: Input | None) -> None:
    state.now_ms = at_ms
    if input is not None:
        apply_input(state, input)


def apply_turn(state: State, turn: Turn) -> None:
    """Catch up with a recorded turn, evaluating nothing."""
    begin_turn(state, turn.at_ms, turn.input)
    for decision in turn.decisions:
        apply_decision(state, decision)


def take_input(run: Run, at_ms: int, input: Input | None, effects: list[Effect]) -> None:
    """Begin a turn, and append the input's effects."""
    state = run.state
    was_held, was_suspended = bool(state.held), state.suspended
    if input is not None:
        effects += effects_of_input(run, input)
    begin_turn(state, at_ms, input)
    if was_held != bool(state.held):
        effects += _of_new_status(run, was_held)
    elif was_suspended != state.suspended:
        effects += announcements(run, list(change_of_suspension(run)))


def take_move(run: Run, at_ms: int, moved: Moved, program: Program, effects: list[Effect]) -> Run:
    """Take a move as a turn without decisions, and return the run as it goes on under the new `program`."""
    effects += effects_before_move(run, moved)
    begin_turn(run.state, at_ms, moved)
    after = Run(program, run.state)
    after.link_url = run.link_url
    effects += effects_after_move(after, moved)
    return after


def play_turn(run: Run, at_ms: int, input: Input | None, effects: list[Effect]) -> Iterator[Decision]:
    """Take the input, and yield each decision once it is applied and its effects are appended.

    The caller may stop after any decision; the next turn goes on from there.
    """
    state, announces = run.state, run.program.workflow.body.announce is not None
    take_input(run, at_ms, input, effects)
    while (decision := decide(run)) is not None:
        was_held = bool(state.held)
        effects += effects_of(run, decision)
        if announces:
            changes = list(changes_by(run, decision))
            apply_decision(state, decision)
            effects += announcements(run, changes)
        else:
            apply_decision(state, decision)
        if was_held != bool(state.held):
            effects += _of_new_status(run, was_held)
        yield decision


def _of_new_status(run: Run, was_held: bool) -> Iterator[Effect]:
    yield from effects_of_status(run, was_held)
    yield from announcements(run, list(change_of_hold(run)))
