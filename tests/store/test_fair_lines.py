"""The order in which attempts reach a worker. The tests take the messages and claim them, as workers do."""

import pytest

from workfile_celery.runtime import claims, decider
from workfile_celery.store import measures, messages


def flood(count):
    each = f"wf.for_each: 'range({count})', as: n, concurrency: {count}"
    head = "inputs: {p: {type: int, default: 0}}\nx-priority: inputs.p\n"
    return f"{head}steps: [{{each: {{{each}, steps: [{{a: {{bank.pay: {{what: x}}}}}}]}}}}]"


@pytest.fixture
def fleet(idle):
    runtime, store = idle.session.runtime, idle.session.store

    def start(count, name, priority=0):
        run = idle.launch(flood(count), name, inputs={"p": priority})
        decider.decide(runtime, run.id)
        return run

    def take(count):
        taken = []
        while len(taken) < count and (message := store.command("RPOP", store.keys("queue", "default"))):
            claims.take(runtime, claims.Claim(ref := messages.attempt_in(message)), "test")
            taken.append(ref)
        return taken

    idle.flood, idle.take = start, take
    return idle


def runs_of(refs):
    return [ref.run for ref in refs]


def test_one_runs_attempts_keep_their_order_and_all_are_counted(fleet):
    fleet.flood(150, "big")
    assert measures.queue_depth(fleet.session.store, "default") == 150
    assert [ref.step for ref in fleet.take(200)] == [f"each[{n}].a" for n in range(150)]
    assert not [key for key in fleet.stored_keys() if key.startswith("fair:")]


@pytest.mark.parametrize("name", ["big", "other"])
def test_a_newcomer_waits_for_a_few_of_a_floods_attempts(fleet, name):
    fleet.flood(150, "big")
    fleet.take(20)
    small = fleet.flood(1, name)
    assert small.id in runs_of(fleet.take(5))


def test_workflows_share_alike_however_many_runs_each_has(fleet):
    for _ in range(6):
        fleet.flood(30, "many")
    one = fleet.flood(60, "one")
    assert runs_of(fleet.take(82)).count(one.id) in (39, 40, 41)


def test_the_runs_of_a_workflow_share_alike(fleet):
    runs = [fleet.flood(60, "same") for _ in range(3)]
    taken = runs_of(fleet.take(92)[2:])
    assert [taken.count(run.id) for run in runs] == [30, 30, 30]


@pytest.mark.parametrize("name", ["same", "other"])
def test_each_point_of_priority_doubles_a_runs_share(fleet, name):
    low, high = fleet.flood(100, "same", -1), fleet.flood(100, name, 1)
    taken = runs_of(fleet.take(102)[2:])
    assert taken.count(low.id) in range(18, 23) and taken.count(high.id) in range(78, 83)


def test_a_high_priority_passes_a_crowd(fleet):
    for _ in range(40):
        fleet.flood(1, "same")
    fleet.take(5)
    assert fleet.flood(1, "same", 10).id in runs_of(fleet.take(4))


def test_a_cancelled_flood_leaves_only_what_was_listed(fleet):
    big = fleet.flood(150, "big")
    big.cancel()
    decider.decide(fleet.session.runtime, big.id)
    assert big.view().status == "cancelled"
    assert measures.queue_depth(fleet.session.store, "default") <= 2
    assert not [key for key in fleet.stored_keys() if key.startswith("fair:")]
