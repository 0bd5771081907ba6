"""What must hold of any run's journal."""

from collections import Counter

import msgspec

from workfile_celery.engine import decisions
from workfile_celery.engine.decide import decide
from workfile_celery.engine.replay import replay
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import Turn, apply_turn
from workfile_celery.plan.values import WITHHELD, Secret


def through_json(record, kind, *, withhold=False):
    """The record as it comes back from storage, with or without its secrets."""

    def restored(part):
        if type(part) is list:
            return [restored(item) for item in part]
        if type(part) is not dict:
            return part
        if "$secret" in part:
            return WITHHELD if withhold else Secret(part["$secret"])
        return {key: restored(member) for key, member in part.items()}

    data = msgspec.json.encode(record, enc_hook=lambda secret: {"$secret": secret.value})
    if b'"$secret"' not in data:
        return msgspec.json.decode(data, type=kind)
    return msgspec.convert(restored(msgspec.json.decode(data)), kind)


def shown(turns):
    """The journal's text, as anyone without the key reads it."""
    return msgspec.json.encode(turns, enc_hook=lambda secret: {"$withheld": True}).decode()


def folded(turns):
    state = State()
    for turn in turns:
        apply_turn(state, turn)
    return state


def check_journal(program, turns, live, undecided=False, program_of=None):
    stored, withheld = (through_json(turns, list[Turn], withhold=withhold) for withhold in (False, True))
    assert stored == turns
    assert replay(program, stored, complete=not undecided, program_of=program_of) is None
    if withheld != stored:
        assert replay(program, withheld, complete=not undecided, program_of=program_of) is None
    if turns and not undecided:
        state = folded(stored)
        state.clear_agenda()
        assert state == live
    made = [decision for turn in turns for decision in turn.decisions]
    for kind in (decisions.StepEnded, decisions.ScopeOpened, decisions.ScopeEnded):
        paths = Counter(decision.path for decision in made if isinstance(decision, kind))
        assert set(paths.values()) <= {1}, f"{kind.__name__} twice: {paths.most_common(1)}"


def check_nothing_is_overlooked(run):
    """A frame that is not marked due has nothing to decide, or a reader of the journal would differ."""
    state = run.state
    for frame in (*state.steps.values(), *state.scopes.values()):
        state.touch(frame)
    assert decide(run) is None
