"""Replay finds a difference. That it finds none in an unchanged run is checked after every other test."""

import pytest

from tests.support import journals
from tests.support.world import HANG, compile_plan, program_of
from workfile_celery.engine import inputs
from workfile_celery.engine.replay import replay
from workfile_celery.engine.turns import Turn

TEXT = """
    inputs: {token: {type: string, default: hush, sensitive: true}}
    steps:
      - a: {shop.add: {n: 1, by: 10}}
      - flag: 1
      - w: {wf.wait: {for: 1s}}
      - b: {shop.greet: {name: "{{ inputs.token }}", title: Dr}}
      - e: {wf.for_each: [1, 2], as: i, steps: [v: "{{ i }}"]}
    outputs: {total: "{{ a }}"}"""


@pytest.mark.parametrize("withhold", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("by: 10", "by: 11", "a"),
        ("flag: 1", "flag: true", "flag"),
        ("flag: 1", "other: 1", "flag"),
        ("for: 1s", "for: 2s", "w"),
        ("title: Dr", "title: Mr", "b"),
        ('v: "{{ i }}"', 'v: "{{ min([i, 1]) }}"', "e[1].v"),
        ("{{ a }}", "{{ a + 1 }}", "(outputs)"),
    ],
)
def test_it_names_the_first_step_that_differs(play, old, new, path, withhold):
    turns = journals.through_json(play(TEXT).advance("1s").main.turns, list[Turn], withhold=withhold)
    assert replay(program_of(compile_plan(TEXT.replace(old, new))), turns).path == path


def test_a_plan_of_another_shape_is_a_difference_and_not_a_crash(play):
    turns = play(TEXT).advance("1s").main.turns
    for other in (
        "steps: []",
        "{initial: s, states: {s: {final: true}}}",
        "steps: [a: {wf.wait: {for: 1s}}]",
    ):
        assert replay(program_of(compile_plan(other)), turns) is not None


def test_a_journal_that_lacks_decisions_differs_unless_it_is_known_to_be_unfinished(play):
    world = play("steps: [$a]", a=[HANG])
    first, second = world.main.turns[:2]
    cut = [first, Turn(second.at_ms, second.input, second.decisions[:1])]
    assert replay(world.main.run.program, cut, complete=False) is None
    assert replay(world.main.run.program, cut).path == "a"


STRAYS = [
    inputs.RunCreated("other", "other", "sha256:0"),
    inputs.RunStarted(),
    *(
        entry
        for path in ("", "p", "p.x.a", "p.y.w", "p.z.e", "p.zz.c", "nowhere")
        for entry in (
            inputs.AttemptClaimed(path, 9, "worker"),
            inputs.AttemptSucceeded(path, 9),
            inputs.AttemptFailed(path, 9, "x", "x"),
            inputs.AttemptUnknown(path, 9, "lost"),
            inputs.AttemptWithdrawn(path, 9),
            inputs.TimerFired(path, "pause", 1),
            inputs.TimerFired(path, "deadline", 1),
            inputs.EventReceived(path, 999, 1, inputs.Event("ping")),
            inputs.WaitExpired(path, 999),
            inputs.ChildHeld(path, "stranger", True),
            inputs.ChildEnded(path, "stranger", "succeeded", {}),
            inputs.Resolved(path, 0, "fail"),
        )
    ),
]


def test_inputs_that_are_stray_or_come_twice_decide_nothing(play):
    text = """
        steps:
          - p:
              wf.parallel:
                x: [$a]
                y: [w: {wf.wait: {for: 1h}}]
                z: [e: {wf.wait_for: {event.received: {name: ping}}}]
                zz: [c: {wf.call: ./c.yaml}]
              timeout: 1d"""
    world = play(text, files={"c.yaml": "steps: [w: {wf.wait: {for: 1h}}]"}, a=[HANG])
    for move in (
        lambda: world.answer("p.x.a"),
        lambda: world.emit("ping"),
        lambda: world.advance("1h"),
        bool,
    ):
        before = world.main.decided(), world.status
        for entry in STRAYS:
            world.post(entry)
        for turn in [turn for turn in world.main.turns if turn.input not in STRAYS]:
            world.post(turn.input)
        assert (world.main.decided(), world.status) == before
        move()
    assert (world.status, world.main.state.created.run) == ("succeeded", "main")
