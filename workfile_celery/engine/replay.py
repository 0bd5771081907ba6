"""Deriving a run's decisions again from its recorded inputs, and comparing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.decide import decide
from workfile_celery.engine.decisions import Decision, Listening, RunEnded, ScopeEnded, StepFailing
from workfile_celery.engine.doubt import UNKNOWN
from workfile_celery.engine.inputs import JournalEntry, Moved, RunCreated
from workfile_celery.engine.program import Program
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, begin_turn
from workfile_celery.plan.values import WITHHELD, Secret, ValueWithheld, equal


@dataclass(frozen=True)
class Divergence:
    """At `path` the journal holds `recorded`, and the plan now gives `derived`. None is "nothing more"."""

    path: str
    recorded: Decision | None
    derived: Decision | None


def replay(
    program: Program | None,
    turns: Iterable[Turn],
    *,
    complete: bool = True,
    program_of: Callable[[RunCreated], Program | None] | None = None,
) -> Divergence | None:
    """The first difference. `complete` says that the last turn left nothing undecided.

    The recorded decision is always the one applied, so one that depended on a withheld value is adopted.
    The run begins under `program`, and `program_of` gives the one that it follows after each move.
    Where there is none, the decisions are adopted unchecked.
    """
    state = State()
    run = first = None
    for turn in turns:
        begin_turn(state, turn.at_ms, turn.input)
        first = first or state.created
        if isinstance(turn.input, Moved):
            assert program_of is not None
            assert state.created is not None
            program, run = program_of(state.created), None
        run = run or (program and Run(program, state))
        for recorded in turn.decisions:
            try:
                derived = decide(run) if run else recorded
            except ValueWithheld:
                derived = recorded
            except LookupError:
                # A move has put the run in a place that another plan than its own need not have.
                if state.created is first:
                    raise
                derived = None
            if run and not (_agree(recorded, derived) or _declined_for_a_secret(state, recorded)):
                return Divergence(_path(recorded), recorded, derived)
            apply_decision(state, recorded)
    try:
        extra = decide(run) if run and complete else None
    except ValueWithheld:
        return None
    return Divergence(_path(extra), None, extra) if extra else None


def _agree(recorded: Decision, derived: Decision | None) -> bool:
    if _same(recorded, derived):
        return True
    # An expression that faulted on a secret's real value yields `WITHHELD` without it.
    faulted = isinstance(recorded, StepFailing) or (
        isinstance(recorded, ScopeEnded) and recorded.error is not None
    )
    return faulted and _mentions_withheld(derived)


def _declined_for_a_secret(state: State, recorded: Decision) -> bool:
    """An event can be outside its schema in just the part that is withheld."""
    if not isinstance(recorded, Listening) or recorded.declined is None:
        return False
    step = state.steps.get(recorded.path)
    return bool(step and step.wait and _mentions_withheld(step.wait.received))


def _same(recorded: object, derived: object) -> bool:
    if derived is WITHHELD or recorded is WITHHELD or type(derived) is Secret:
        return True
    if isinstance(recorded, msgspec.Struct) and type(derived) is type(recorded):
        assert isinstance(derived, msgspec.Struct)
        names = [name for name in recorded.__struct_fields__ if name not in _wording(recorded)]
        return all(_same(getattr(recorded, name), getattr(derived, name)) for name in names)
    if isinstance(recorded, dict) and isinstance(derived, dict):
        # A withheld member may have been a null that was left out.
        names = [name for name, member in derived.items() if member is not WITHHELD or name in recorded]
        return recorded.keys() == set(names) and all(_same(recorded[name], derived[name]) for name in names)
    if isinstance(recorded, list | tuple) and isinstance(derived, list | tuple):
        return len(recorded) == len(derived) and all(map(_same, recorded, derived))
    return equal(recorded, derived)


def _wording(part: msgspec.Struct) -> tuple[str, ...]:
    """The fields in which the engine describes an error. They may improve from one release to the next."""
    code = str(getattr(part, "code", ""))
    if code == UNKNOWN:
        return "message", "details"
    return ("message",) if code.startswith(("flow.", "action.", "invocation.")) else ()


def _mentions_withheld(part: object) -> bool:
    if isinstance(part, msgspec.Struct):
        part = msgspec.structs.astuple(part)
    elif isinstance(part, dict):
        part = list(part.values())
    return any(map(_mentions_withheld, part)) if isinstance(part, list | tuple) else part is WITHHELD


def _path(decision: JournalEntry) -> str:
    path = getattr(decision, "path", None)
    if isinstance(decision, RunEnded) or (isinstance(decision, ScopeEnded) and not path):
        return "(outputs)"
    return path or "(run)"
