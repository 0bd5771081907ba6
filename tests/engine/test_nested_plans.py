"""Plans that no Workfile gives: other formats nest machines and sequences, and put policies on them."""

import pytest
from msgspec.structs import replace

from tests.support.world import HANG, REFUSED, World, compile_plan
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Const, MakeMap, Name

MACHINE = """
    initial: s
    states:
      s:
        steps: [a: {shop.write: {what: a}, undo: [back: {shop.write: {what: undo a}}]}]
        on: {e: {event.received: {name: ping}, goto: t}}
        after: {for: 1h, goto: t}
      t: {final: true, steps: [b: {shop.add: {n: 1}}]}
    outputs: {b: "{{ b }}"}"""
CATCH = (nodes.Catch(value=Const("caught")),)


@pytest.fixture
def nest():
    worlds = []

    def nest(scripts=None, **policies):
        plan = compile_plan(MACHINE)
        machine = replace(plan.workflow.body, id="m", **policies)
        inner = nodes.Sequence(id="q", steps=(machine,), result=Name("m"))
        body = replace(inner, id="", steps=(inner,), result=MakeMap({"q": Name("q")}), recovery="compensate")
        worlds.append(World(replace(plan, workflow=replace(plan.workflow, body=body)), scripts).start())
        return worlds[-1]

    yield nest
    for world in worlds:
        world.audit()


def test_a_nested_machine_binds_its_result(nest):
    world = nest().emit("ping")
    assert (world.outputs, list(world.outcomes)) == (
        {"q": {"b": 2}},
        ["q.m.s[0].a", "q.m.t[0].b", "q.m", "q"],
    )


def test_its_deadline_ends_a_waiting_state_and_can_be_caught(nest):
    assert nest(timeout=Const("PT1S"), catch=CATCH).advance("1s").outputs == {"q": "caught"}
    world = nest(timeout=Const("PT1S")).advance("1s")
    assert (world.error, world.effects) == (("q.m", "flow.timeout"), ["a", "undo a"])


def test_its_catch_comes_before_a_hold_around_the_failed_step(nest):
    assert nest({"b": [REFUSED]}, catch=CATCH, recovery="hold").advance("1h").outputs == {"q": "caught"}


def test_it_can_be_cancelled(nest):
    world = nest({"a": [HANG]}).cancel().answer("q.m.s[0].a")
    assert (world.status, world.effects) == ("cancelled", ["a", "undo a"])
