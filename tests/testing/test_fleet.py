"""What only the fleet in memory does. test_same_as_a_fleet.py has what it shares with a real one."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from workfile_celery import Client, WorkfileError
from workfile_celery.testing import Tester

ORDER = """
name: order
inputs: {sku: {type: string, required: true}}
steps:
  - price: {shop.price: {sku: "{{ inputs.sku }}"}}
  - approval:
      wf.wait_for: {event.received: {name: decided}}
      timeout: 2d
      links: {approve: , reject: {expires: 1h}}
      steps: [ask: {shop.note: {what: "{{ approval.links.approve }}"}}]
outputs: {price: "{{ price }}", link: "{{ approval.link }}"}
"""


@pytest.fixture
def tester(project):
    project.write("flows/an_order.yaml", ORDER)
    project.write("docker-compose.yml", "services: {order: {image: order}}")
    with Tester() as tester:
        yield tester


def order(sku="tea", **options):
    return Client().start("order", {"sku": sku}, **options)


def test_a_start_is_noted_and_no_action_is_attempted_until_the_test_asks(tester, project):
    run = order()
    [started] = tester.started
    assert (started.id, started.workflow, started.inputs) == (run.id, "order", {"sku": "tea"})
    assert (run.status(), run.steps()[0].waits_for, tester.result(run).calls("price")) == (
        "running",
        "a worker",
        [],
    )
    tester.mock({"price": lambda sku: len(sku)})
    tester.advance()
    assert (started.run.status(), tester.result(started).calls("price")) == ("waiting", [{"sku": "tea"}])
    assert not (project.root / ".workfile").exists()


def test_a_run_that_is_cancelled_before_any_work_needs_no_mock(tester):
    (run := order()).cancel()
    tester.advance()
    assert (run.status(), tester.result(run).calls("price")) == ("cancelled", [])


def test_time_passes_only_when_the_test_lets_it(tester):
    tester.mock({"price": {"returns": 3}})
    began, run = tester.now, order(idempotency_key="k")
    assert abs(began - datetime.now(UTC)) < timedelta(minutes=5)
    tester.advance("1d")
    with pytest.raises(TimeoutError, match="still waiting after 60 s"):
        run.result(60)
    assert tester.now == began + timedelta(days=1, minutes=1)
    assert run.result() == {"price": 3, "link": None}
    assert tester.now == began + timedelta(days=2)
    assert order(idempotency_key="k").id != run.id
    with pytest.raises(ValueError, match="cannot go back"):
        tester.advance(began)


def test_waiting_for_what_cannot_end_does_not_hang(tester, project):
    project.write("pay.yaml", "steps: [pay: {shop.pay: {}}]")
    tester.mock({"pay": {"unknown": "lost"}})
    with pytest.raises(TimeoutError, match="is held, and nothing in this test is due"):
        tester.client.start(Path("pay.yaml")).result()


def test_a_link_is_followed_by_its_url_or_its_name_and_works_once(tester):
    tester.mock({"price": {"returns": 3}})
    first, second, third = order(), order(), order()
    tester.advance()
    [call] = tester.result(second).calls("ask")
    tester.follow(call["what"])
    assert (second.result(0)["link"], first.status()) == ("approve", "waiting")
    for link in (call["what"], "approval.other", "https://example.com/links/x"):
        with pytest.raises(AssertionError, match="does not work now"):
            tester.follow(link)
    with pytest.raises(AssertionError, match="open at several waits"):
        tester.follow("approval.reject")
    tester.follow("approval.reject", first)
    tester.advance("1h")
    with pytest.raises(AssertionError, match="does not work now"):
        tester.follow("approval.reject")
    tester.follow("approval.approve")
    assert [run.result()["link"] for run in (first, third)] == ["reject", "approve"]
    assert tester.events == []


def test_a_missing_mock_fails_the_test_even_if_the_app_swallows_it(tester):
    run = order()
    with pytest.raises(AssertionError, match=r"(?s)no mock for `price`.*workfile\.mock"):
        run.result()
    with pytest.raises(AssertionError, match="no mock for `price`"):
        _ = tester.started


def test_mocks_stand_for_the_whole_test_and_the_latest_wins(tester, project):
    project.write("quote.yaml", "{steps: [price: {shop.pay: {}}], outputs: {id: '{{ price.id }}'}}")
    tester.mock({"price": [{"returns": 1}, {"returns": 2}]}, workflow="order")
    tester.mock({"price": {"returns": {"id": "q"}}}, workflow="quote")
    assert [order().result()["price"] for _ in range(3)] == [1, 2, 2]
    tester.mock({"price": {"returns": 9}}, workflow="order")
    assert order().result()["price"] == 9
    assert tester.run("quote.yaml").outputs == tester.client.start("quote").result() == {"id": "q"}
    with pytest.raises(AssertionError, match=r"no step or action `prise`\. Did you mean"):
        tester.mock({"prise": {"returns": 1}})
    with pytest.raises(AssertionError, match="In order: `price` could not return this"):
        tester.mock({"price": {"returns": "text"}}, workflow="order")


def test_one_runs_event_triggers_another_which_does_not_see_it_again(tester, project):
    project.write("tell.yaml", "steps: [tell: {event.emit: {name: told, payload: {n: 1}}}]")
    project.write(
        "hear.yaml",
        """
        on: {event.received: {name: told}, when: event.n == 1}
        steps: [more: {wf.wait_for: {event.received: {name: told}}, timeout: 1h}]
        outputs: {more: "{{ more.status }}"}
        """,
    )
    tester.client.start("tell").result()
    _, heard = tester.started
    assert (heard.workflow, heard.payload, tester.events) == ("hear", {"n": 1}, [("told", {"n": 1})])
    assert heard.run.result() == {"more": "timed_out"}
    tester.client.emit("told", {"n": 2})
    assert "The event told started no run of hear (suppressed)" in tester.report()


def test_a_throttle_opens_as_time_passes(tester, project):
    project.write(
        "slow.yaml", "{on: {event.received: {name: go}, x-throttle: {limit: 2, per: 1h}}, steps: []}"
    )
    began, runs = tester.now, [tester.client.trigger("slow", n).run for n in range(5)]
    runs[-1].result()
    assert [(run.info().started_at - began) / timedelta(hours=1) for run in runs] == [0, 0, 1, 1, 2]


def test_child_runs_are_listed_but_not_among_those_started(tester, project):
    project.write("outer.yaml", "steps: [inner: {wf.call: order, with: {sku: jam}}]")
    tester.mock({"shop.price": {"returns": 3}})
    run = tester.client.start("outer")
    tester.advance()
    tester.follow("inner.approval.approve", run)
    run.result()
    assert [(each.workflow, each.parent) for each in tester.client.runs()] == [
        ("order", run.id),
        ("outer", None),
    ]
    assert [each.workflow for each in tester.started] == ["outer"]
    assert tester.result(run).calls("inner.price") == [{"sku": "jam"}]


def test_a_deployments_inputs_apply(project, monkeypatch):
    project.write("order.yaml", ORDER)
    project.write("workfile.toml", 'connectors = ["shop.py"]\n[workflows.order.inputs]\nsku = {env = "SKU"}')
    with Tester() as tester:
        with pytest.raises(WorkfileError, match="SKU"):
            tester.client.start("order")
        order("given")
        monkeypatch.setenv("SKU", "jam")
        tester.client.start("order")
    assert [each.inputs["sku"] for each in tester.started] == ["given", "jam"]


def test_a_name_that_is_invalid_or_ambiguous_is_explained(tester, project):
    project.write("broken.yaml", "name: refund\nsteps: [a: {shop.nothing: {}}]")
    project.write("copy.yaml", ORDER.replace("2d", "3d"))
    with pytest.raises(WorkfileError, match=r"broken\.yaml:2:"):
        tester.client.start("refund")
    tester.client.emit("refund")
    assert "An invalid workflow names the event refund" in tester.report()
    with pytest.raises(WorkfileError, match="Several files are the workflow order"):
        order()
    assert tester.client.deploy("copy.yaml") == {"order": 1}
    assert order().status() == "running"


def test_threads_may_share_it(tester):
    tester.mock({"price": lambda sku: int(sku)})
    with ThreadPoolExecutor(8) as pool:
        prices = list(pool.map(lambda n: order(str(n)).result()["price"], range(40)))
    assert prices == list(range(40))


def test_a_mock_may_use_a_client(tester, project):
    project.write("note.yaml", "steps: []")
    tester.mock({"price": lambda sku: len(Client().start("note").id)})
    assert order().result()["price"] == 36
    assert [each.run.status() for each in tester.started] == ["succeeded"] * 2


def test_a_tester_outside_its_block_gives_no_client(project):
    with pytest.raises(RuntimeError, match="not taking the calls"):
        _ = Tester().client
