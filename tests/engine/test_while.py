"""`while` in `wf.repeat`."""

import pytest

from tests.support.world import START_MS, compile_plan


def repeating(*keys, outputs="{count: '{{ loop.count }}', last: '{{ loop.last.n }}'}"):
    body = "[n: {shop.add: {n: '{{ current.index }}'}}]"
    return f"""
    inputs: {{upto: {{type: int, default: 2}}}}
    steps: [loop: {{wf.repeat: {body}, max: 3, {", ".join(keys)}}}]
    outputs: {outputs}
    """


@pytest.mark.parametrize(("upto", "last"), [(0, None), (1, 1), (3, 3)])
def test_it_is_tested_before_each_pass_and_also_the_first(play, upto, last):
    world = play(repeating("while: current.index < inputs.upto"), {"upto": upto})
    assert world.outputs == {"count": upto, "last": last}


def test_it_sees_the_pass_before(play):
    assert play(repeating("while: 'current.previous.n != 2'")).outputs == {"count": 2, "last": 2}


def test_a_condition_that_outlasts_max_exhausts_the_loop(play):
    world = play(repeating("while: true"))
    assert world.error == ("loop", "flow.exhausted")
    assert world.main.state.ended.error.message == "The condition was still true after 3 passes."


@pytest.mark.parametrize(("until", "count"), [("n == 1", 1), ("n == 9", 2)])
def test_with_until_either_ends_the_loop(play, until, count):
    assert play(repeating("while: current.index < 2", f"until: {until}")).outputs["count"] == count


def test_no_pause_follows_the_last_pass(play):
    world = play(repeating("while: current.index < 2", "every: 1h")).advance("9h")
    assert (world.outputs["count"], world.main.state.now_ms) == (2, START_MS + 3_600_000)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (repeating("while: n < 2"), "n"),
        (repeating("while: current.index"), "bool"),
        (repeating("while: true", outputs="{next: '{{ loop.last.n + 1 }}'}"), "null"),
    ],
)
def test_it_is_checked(text, fault):
    with pytest.raises(AssertionError, match=rf"\b{fault}\b"):
        compile_plan(text)
