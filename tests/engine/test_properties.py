"""Properties of random runs. A failure names its seed; `WORKFLOW_SEEDS=5000 pytest ...` tries more."""

import os
import random
import sys

import pytest

from tests.engine.simulation import check, simulate
from tests.support import journals
from tests.support.world import REFUSED, World, compile_plan
from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.decide import decide
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import begin_turn, play_turn


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKFLOW_SEEDS", 70))))
def test_a_valid_workflow_ends_soundly_and_can_be_put_down_after_any_decision(seed):
    worlds = simulate(seed)
    for world in worlds:
        check(world)
    for driven in worlds[0].runs.values():
        # A decider's snapshot after every decision, and a reader's that has evaluated nothing.
        resume_from_snapshots(driven, lambda: True)
        rng = random.Random(seed)
        resume_from_snapshots(driven, lambda rng=rng: rng.random() < 0.1)


def resume_from_snapshots(driven, picks_up):
    state = State()
    for turn in driven.turns:
        begin_turn(state, turn.at_ms, turn.input)
        for recorded in turn.decisions:
            if picks_up():
                state = journals.through_json(state, State)
                assert decide(Run(driven.run.program, state)) == recorded
            apply_decision(state, recorded)


def calls_made(driven, monkeypatch):
    """How many functions, Python's and C's, the engine calls for each decision, plus the items it sorts."""
    counts, calls = [], 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    def counted_sort(items, sort=sorted, **options):
        nonlocal calls
        ordered = sort(items, **options)
        calls += len(ordered)
        return ordered

    monkeypatch.setattr("builtins.sorted", counted_sort)
    run = Run(driven.run.program, State(created=driven.state.created))
    sys.setprofile(count)
    try:
        for turn in driven.turns:
            for _ in play_turn(run, turn.at_ms, turn.input, []):
                counts.append(calls)
                calls = 0
    finally:
        sys.setprofile(None)
        monkeypatch.undo()
    return counts


_WRITE = "a: {shop.write: {what: a}, undo: [back: {shop.write: {what: b}}]}"
_BODY = f"[{_WRITE}, b: {{shop.add: {{n: 1}}}}]"
_GROWING = {
    "a list": lambda n: "steps: [" + ", ".join(f"s{i}: {{shop.add: {{n: 1}}}}" for i in range(n)) + "]",
    "branches": lambda n: "steps: [p: {wf.parallel: {" + ", ".join(f"b{i}: [v: 1]" for i in range(n)) + "}}]",
    "passes that are undone": lambda n: (
        f"steps: [r: {{wf.repeat: [{_WRITE}], max: {n}}}, f: {{wf.fail: x.y}}]"
    ),
    "failing iterations": lambda n: _loop(n, 4),
    "failing iterations at once": lambda n: _loop(n, n),
    "states": lambda n: (
        f"{{initial: s, states: {{t: {{final: true}}, s: {{steps: [{_WRITE}],"
        f" next: [{{when: current.index < {n}, goto: s}}, goto: t]}}}}}}"
    ),
}


def _loop(n, concurrency):
    keys = f"as: i, concurrency: {concurrency}, on_iteration_fail: continue, retain: none"
    return f"steps: [e: {{wf.for_each: range({n}), {keys}, steps: {_BODY}}}, nap: {{wf.wait: {{for: 1s}}}}]"


def grown(shape, n):
    world = World(compile_plan(_GROWING[shape](n)), {"b": [REFUSED] * n})
    world.is_suspicious = False
    return world.start()


@pytest.mark.parametrize("shape", _GROWING)
def test_a_decision_costs_the_same_in_a_long_run_as_in_a_short_one(shape, monkeypatch):
    short, long = (calls_made(grown(shape, n).main, monkeypatch) for n in (20, 320))
    assert len(long) > 10 * len(short)
    assert sum(long) / len(long) < 1.1 * sum(short) / len(short)


def test_nothing_is_kept_of_iterations_that_have_been_undone():
    world = grown("failing iterations", 50)
    assert (world.effects.count("b"), world.status) == (50, "waiting")
    assert list(world.main.state.scopes) == [""]
