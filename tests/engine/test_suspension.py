"""Suspending a run, and cancelling one without its undos."""

import random

import pytest

from tests.engine import simulation
from tests.engine.workflows import TOKEN, Writer
from tests.support.world import BUSY, HANG, LOST, MAIN, QUEUED, REFUSED, World, compile_plan
from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.apply_decisions import apply_decision
from workfile_celery.engine.state import State
from workfile_celery.engine.turns import begin_turn

SUSPEND, RESUME = inputs.Suspended("ann"), inputs.Resumed("ann")
NO_UNDO = inputs.CancelRequested("ann", skips_undos=True)
CHILD = {"child.yaml": "steps: [$a, $b]"}


def test_an_attempt_in_flight_finishes_and_the_next_step_waits(play):
    world = play("steps: [$a, $b]", a=[HANG]).post(SUSPEND).answer("a")
    assert (world.status, world.outcomes, world.effects) == ("suspended", {"a": "succeeded"}, ["a"])
    assert (world.post(RESUME).status, world.effects) == ("succeeded", ["a", "b"])


def test_an_attempt_that_no_worker_has_is_taken_back_and_costs_no_try(play):
    text = "steps: [a: {shop.write: {what: a}, retry: {attempts: 2}}]"
    world = play(text, a=[QUEUED, BUSY]).post(SUSPEND)
    assert [attempt.answered for attempt in world.attempts_of("a")] == [True]
    assert (world.post(RESUME).status, world.effects) == ("succeeded", ["a"])


def test_a_retry_that_falls_due_waits(play):
    retry = "{attempts: 2, backoff: fixed, initial: 1m, max: 1m}"
    world = play(f"steps: [a: {{shop.write: {{what: a}}, retry: {retry}}}]", a=[BUSY]).post(SUSPEND)
    assert len(world.advance("1h").attempts_of("a")) == 1
    assert world.post(RESUME).status == "succeeded"


def test_timers_fire_and_events_are_taken_meanwhile(play):
    text = """
    steps:
      - both:
          wf.parallel:
            nap: [nap: {wf.wait: {for: 1h}}, $a]
            hear: [got: {wf.wait_for: {event.received: {name: go}}, timeout: 2h}, $b]
    outputs: {event: "{{ both.hear.got.event }}"}
    """
    world = play(text).post(SUSPEND).emit("go", 7).advance("3d")
    assert (world.outcomes.keys(), world.effects) == ({"both.nap.nap", "both.hear.got"}, [])
    assert (world.post(RESUME).outputs, sorted(world.effects)) == ({"event": 7}, ["a", "b"])


def test_a_suspended_run_does_not_end(play):
    world = play("steps: [$a]", a=[HANG]).post(SUSPEND).answer("a")
    assert world.status == "suspended"
    assert world.post(RESUME).status == "succeeded"


def test_a_failure_runs_no_undo_until_the_run_is_resumed(play):
    world = play("steps: [$a, $b]", b=[HANG]).post(SUSPEND).answer("b", REFUSED)
    assert (world.status, world.effects) == ("suspended", ["a", "b"])
    assert (world.post(RESUME).error, world.effects[2:]) == (("b", "shop.refused"), ["undo a"])


def test_work_that_ends_in_time_meets_no_deadline(play):
    text = "steps: [both: {wf.parallel: {one: [$a]}, timeout: 1m}, $b]"
    world = play(text, a=[HANG]).post(SUSPEND).answer("both.one.a").advance("1h")
    assert world.post(RESUME).status == "succeeded"


def test_a_held_step_can_be_settled_and_the_run_stays_suspended(play):
    world = play("steps: [$a, $b]", a=[LOST]).post(SUSPEND)
    assert world.status == "held"
    assert (world.resolve("a", "retry").status, world.effects) == ("suspended", ["a"])
    assert world.post(RESUME).effects == ["a", "a", "b"]


def test_children_are_suspended_and_resumed_with_their_parent(play):
    world = play("steps: [sub: {wf.call: ./child.yaml}]", files=CHILD, a=[HANG]).post(SUSPEND)
    [child] = world.children
    world.answer("a", run=child.run.created.run)
    assert (child.state.status, world.effects) == ("suspended", ["a"])
    assert (world.post(RESUME).status, world.effects) == ("succeeded", ["a", "b"])


def test_a_deadline_cancels_a_child_once_the_parent_is_resumed(play):
    text = "steps: [sub: {wf.call: ./child.yaml, timeout: 1m}]"
    world = play(text, files=CHILD, a=[HANG]).post(SUSPEND)
    [child] = world.children
    assert world.answer("a", run=child.run.created.run).advance("1h").effects == ["a"]
    assert (world.post(RESUME).error, world.effects) == (("sub", "flow.timeout"), ["a", "undo a"])
    assert child.state.status == "cancelled"


@pytest.mark.parametrize("text", ["steps: [$a, $b]", "steps: [sub: {wf.call: ./child.yaml}]"])
@pytest.mark.parametrize(("cancel", "effects"), [(inputs.CancelRequested(), ["undo a"]), (NO_UNDO, [])])
def test_a_suspended_run_can_be_cancelled(play, text, cancel, effects):
    world = play(text, files=CHILD, b=[QUEUED]).post(SUSPEND).post(cancel)
    assert {driven.state.status for driven in world.runs.values()} == {"cancelled"}
    assert world.effects == ["a", *effects]


def test_cancelling_without_undos_lets_the_running_undo_finish_and_begins_no_other(play):
    world = play("steps: [$a, $b, $c]", c=[REFUSED], back=[HANG]).post(NO_UNDO).answer("b.(undo).back")
    assert (world.error, world.effects) == (("c", "shop.refused"), ["a", "b", "undo b"])


class Suspender(simulation._Adversary):
    """It also suspends runs at any moment, and resumes them when it likes or nothing else can happen."""

    def _moves(self):
        yield from super()._moves()
        for driven in self.world.runs.values():
            if driven.state.suspended and not (driven.inbox or driven.state.ended):
                yield 0.3, lambda d=driven: d.inbox.append(RESUME)

    def _meddle(self, driven):
        if self.rng.random() < 0.4:
            driven.inbox.append(SUSPEND)
        else:
            super()._meddle(driven)


def begun_while_suspended(turns):
    state, begun = State(), []
    for turn in turns:
        begin_turn(state, turn.at_ms, turn.input)
        for decision in turn.decisions:
            is_work = isinstance(decision, decisions.AttemptScheduled | decisions.ChildStarted)
            is_step = isinstance(decision, decisions.StepStarted) and decision.path
            begun += [decision] if state.suspended and (is_work or is_step) else []
            apply_decision(state, decision)
    return begun


@pytest.mark.parametrize("seed", range(25))
def test_suspending_at_any_moment_begins_nothing_and_breaks_no_promise(seed):
    rng = random.Random(seed)
    writer = Writer(rng)
    plan = compile_plan(writer.workflow(), writer.files)
    for _ in range(4):
        world = World(plan)
        world.automatic = False
        world.start({"n": rng.randrange(9), "token": TOKEN}, limits=simulation.Limits(run_steps=300))
        world.runs[MAIN].inbox.append(SUSPEND)
        Suspender(world, rng).run()
        simulation.check(world)
        assert not [begun for driven in world.runs.values() for begun in begun_while_suspended(driven.turns)]
