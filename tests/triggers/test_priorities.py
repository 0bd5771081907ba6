"""x-priority at the gates."""

import pytest

from tests.triggers.support import HOLD
from workfile_celery.client import retries
from workfile_celery.errors import WorkfileError
from workfile_celery.store.queues import gate_of

BY_CUSTOMER = "x-priority: int(ticket.customer ?? '0')"


def priority_of(clocked, run):
    return int(clocked.store.redis.hget(clocked.store.keys("run", run), "priority") or 0)


def order_of_starts(clocked, count):
    """Finish the one run in flight again and again, and return the tickets' numbers."""
    numbers = dict(zip((run.id for run in clocked.summaries()), clocked.numbers(), strict=True))
    order = []
    for _ in range(count):
        [run] = [run.id for run in clocked.summaries() if run.status in ("running", "waiting")]
        order.append(numbers[run])
        clocked.finish(run)
    return order


def test_a_vip_goes_first(clocked):
    clocked.on(rest=f"x-concurrency: 1\n{BY_CUSTOMER}\n{HOLD}")
    runs = [clocked.ticket(n, priority).run for n, priority in enumerate(["0", "-1", "0", "0", "5"])]
    assert clocked.lines().concurrency.waiting == [runs[n] for n in (4, 2, 3, 1)]
    assert [gate_of(clocked.store, run).ahead for run in runs[1:]] == [3, 1, 2, 0]
    assert order_of_starts(clocked, 5) == [0, 4, 2, 3, 1]


def test_each_point_doubles_the_share_and_the_lowest_still_advances(clocked):
    clocked.on(rest=f"x-concurrency: 1\n{BY_CUSTOMER}\n{HOLD}")
    clocked.ticket(0, "0")
    clocked.send_all({"n": n, "customer": str(n)} for n in (1, 0, -1) for _ in range(10))
    assert order_of_starts(clocked, 15)[1:] == [1, 1, 0, 1, 1, 0, -1] * 2


def test_vips_that_come_one_by_one_do_not_starve_the_rest(clocked):
    clocked.on(rest=f"x-concurrency: 1\n{BY_CUSTOMER}\n{HOLD}")
    clocked.ticket(0, "0"), clocked.ticket(1, "0")
    order = []
    for _ in range(6):
        clocked.ticket(9, "2")
        order += order_of_starts(clocked, 1)
    assert order == [0, 9, 9, 9, 9, 1]


def test_a_cancelled_flood_costs_its_priority_no_turns(clocked):
    clocked.on(rest=f"x-concurrency: 1\n{BY_CUSTOMER}\n{HOLD}")
    clocked.ticket(0, "0")
    for receipt in clocked.send_all({"n": 1, "customer": "1"} for _ in range(10)):
        clocked.cancel(receipt.run)
    clocked.ticket(2, "0"), clocked.ticket(3, "1")
    assert order_of_starts(clocked, 3) == [0, 3, 2]


def test_it_never_overtakes_within_a_key(clocked):
    clocked.on("queue_by: ticket.n % 2", f"x-concurrency: 1\nx-priority: ticket.n\n{HOLD}")
    for n in (0, 1, 9, 8):
        clocked.ticket(n)
    assert order_of_starts(clocked, 4) == [0, 8, 1, 9]


def test_it_goes_first_at_a_throttle(clocked):
    clocked.on("x-throttle: {limit: 1, per: 1s}", f"x-priority: ticket.n\n{HOLD}")
    for n in (0, 1, 5):
        clocked.ticket(n)
    clocked.advance(1000)
    assert clocked.in_flight() == [0, 5]
    clocked.advance(1000)
    assert clocked.in_flight() == [0, 1, 5]


def test_runs_that_waited_under_a_version_without_it_have_priority_0(clocked):
    clocked.on(rest=f"x-concurrency: 1\n{HOLD}")
    clocked.ticket(1), clocked.ticket(2)
    clocked.on(rest=f"x-concurrency: 1\nx-priority: ticket.n\n{HOLD}")
    clocked.ticket(-1), clocked.ticket(3)
    assert order_of_starts(clocked, 4) == [1, 3, 2, -1]


@pytest.mark.parametrize(("given", "priority"), [(3, 3), (11, 10), (-(10**15), -10), (None, 0)])
def test_a_computed_one_is_brought_into_range(clocked, given, priority):
    run = clocked.launch(f"inputs: {{p: json}}\nx-priority: inputs.p\n{HOLD}", inputs={"p": given})
    assert priority_of(clocked, run.id) == priority


def test_it_sees_into_and_the_name_of_the_trigger(clocked):
    clocked.deploy(
        "on:\n- {desk.ticket: null, as: t, into: {rank: '{{ t.n }}'}}\n"
        "- {desk.card: null, as: c, into: {rank: 1}}\n"
        f"x-priority: \"rank + (trigger.name == 't' ? 0 : 5) + (t == null ? 1 : 0)\"\n{HOLD}"
    )
    receipts = clocked.ticket(2, entry="t"), clocked.send({"n": 1, "number": "4"}, entry="c")
    assert [priority_of(clocked, receipt.run) for receipt in receipts] == [2, 7]


@pytest.mark.parametrize(("own", "priority"), [("", 4), ("x-priority: 0", 0), ("x-priority: -2", -2)])
def test_a_child_has_its_parents_unless_it_has_its_own(clocked, own, priority):
    clocked.write(HOLD, "grandchild")
    clocked.write(f"{own}\nsteps: [{{c: {{wf.call: grandchild.yaml}}}}]", "child")
    clocked.launch("x-priority: 4\nsteps: [{c: {wf.call: child.yaml}}]")
    clocked.settle()
    found = [priority_of(clocked, clocked.summaries(name)[0].id) for name in ("child", "grandchild")]
    assert found == [priority] * 2


def test_a_retry_has_that_of_its_own_inputs(clocked):
    run = clocked.launch(
        "inputs: {p: int}\nx-priority: inputs.p\nsteps: [{no: {wf.fail: a.b}}]", inputs={"p": 1}
    )
    clocked.settle()
    again = retries.retry(clocked.session, run.id, retries.RetryRequest(inputs={"p": 6}))
    assert priority_of(clocked, again.run) == 6


@pytest.mark.parametrize(
    ("keys", "what"),
    [
        ('x-priority: "int(TEXT)"', "x-priority"),
        ('x-concurrency: {limit: 1, by: "int(TEXT)"}', "x-concurrency.by"),
    ],
)
class TestOneThatCannotBeEvaluated:
    def test_makes_the_event_a_dead_letter(self, clocked, keys, what):
        keys = keys.replace("TEXT", "ticket.customer ?? ''")
        clocked.on(rest=f"{keys}\n{HOLD}")
        receipt = clocked.ticket(1, "ada")
        assert (receipt.disposition, clocked.statuses()) == ("guard_error", [])
        assert receipt.reason.startswith(f"{what}: ")

    def test_refuses_a_direct_start(self, clocked, keys, what):
        text = f"inputs: {{t: {{type: string, required: true}}}}\n{keys.replace('TEXT', 'inputs.t')}\n{HOLD}"
        with pytest.raises(WorkfileError, match=what) as refusal:
            clocked.launch(text, "flow", inputs={"t": "ada"})
        assert (refusal.value.code, clocked.statuses()) == ("invocation.inputs", [])

    def test_fails_the_step_that_calls(self, clocked, keys, what):
        clocked.write(
            f"inputs: {{t: {{type: string, required: true}}}}\n{keys.replace('TEXT', 'inputs.t')}\n{HOLD}",
            "child",
        )
        parent = clocked.launch("steps: [{c: {wf.call: child.yaml, with: {t: ada}}}]")
        clocked.settle()
        assert parent.ended().status == "failed"
        assert what in str(parent.view().error)
        assert clocked.statuses("child") == []
