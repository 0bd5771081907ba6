"""A workflow that takes nothing new, finishes what it has accepted, and is then archived."""

import pytest

from tests.triggers.support import HOLD
from workfile_celery.client import deployments
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime import starting

HEARS = f"on: {{event.received: {{name: order}}}}\n{HOLD}"
BOTH = "[{event.received: {name: order}, as: order}, {schedule.every: {interval: 1h}, as: tick}]"


def state(clocked):
    clocked.advance(1000, 500)
    return deployments.describe(clocked.session, "flow").state


def finish_all(clocked):
    clocked.advance(1000, 500)
    while waiting := [run.id for run in clocked.summaries() if run.status == "waiting"]:
        assert state(clocked) == "completing"
        clocked.finish(waiting[0])
    assert state(clocked) == "archived"


def test_with_nothing_to_finish_it_is_archived_at_once(clocked):
    clocked.on()
    outcomes = [clocked.set_state("completing") for _ in range(2)]
    assert [(each.state, each.changed) for each in outcomes] == [("archived", True), ("archived", False)]
    assert outcomes[0].generation == deployments.describe(clocked.session, "flow").generation


def test_it_refuses_events_and_starts_and_finishes_its_queue(clocked):
    clocked.on("queue_by: 1")
    clocked.send_all({"n": n} for n in range(3))
    assert clocked.set_state("completing").state == "completing"
    for refused in (lambda: clocked.ticket(9), lambda: clocked.launch_deployed("flow")):
        with pytest.raises(WorkfileError) as raised:
            refused()
        assert raised.value.code == "workflow.completing"
    finish_all(clocked)
    assert (clocked.numbers(), clocked.statuses()) == ([0, 1, 2], ["succeeded"] * 3)


def test_a_client_that_remembers_the_deployment_is_refused_too(clocked):
    clocked.deploy(HOLD)
    clocked.launch_deployed("flow")
    clocked.set_state("completing")
    with pytest.raises(WorkfileError, match="is completing"):
        clocked.launch_deployed("flow")


def test_kept_events_join_the_open_batch_and_the_last_batch_is_run_short(clocked):
    clocked.on("batch: {size: 3}")
    clocked.ticket(0)
    clocked.set_state("paused")
    clocked.send_all({"n": n} for n in range(1, 5))
    clocked.set_state("completing")
    finish_all(clocked)
    assert clocked.numbers() == [[0, 1, 2], [3, 4]]


def test_a_burst_goes_through_its_batch(clocked):
    clocked.on("x-debounce: {for: 1d, by: ticket.customer}, batch: {size: 5}")
    for n, customer in enumerate("aab"):
        clocked.ticket(n, customer)
    clocked.set_state("completing")
    finish_all(clocked)
    assert clocked.numbers() == [[1, 2]]


def test_published_events_and_schedules_start_nothing_until_it_is_resumed(clocked):
    clocked.deploy(f"on: {BOTH}\n{HOLD}")
    clocked.emit("order", 1)
    clocked.set_state("completing")
    clocked.emit("order", 2)
    clocked.advance(7_300_000)
    assert clocked.payloads() == [1]
    clocked.set_state("active")
    clocked.emit("order", 3)
    clocked.settle()
    assert clocked.payloads() == [1, 3]
    clocked.advance(3_600_000)
    assert (len(clocked.payloads()), state(clocked)) == (3, "active")


def test_a_fix_can_be_deployed_without_calling_it_off(clocked):
    clocked.deploy(HEARS)
    clocked.emit("order", 1)
    clocked.set_state("completing")
    clocked.settle()
    fixed = clocked.deploy(f"{HEARS}\noutputs: {{fixed: true}}")
    assert (fixed.version, fixed.state, clocked.roll_back().state) == (2, "completing", "completing")
    with pytest.raises(WorkfileError, match="is completing"):
        clocked.set_state("paused")
    clocked.emit("order", 2)
    finish_all(clocked)
    assert clocked.payloads() == [1]


def test_it_leaves_what_archiving_leaves_and_can_be_deployed_again(clocked):
    text = f"on: {BOTH}\n{HOLD}"
    clocked.deploy(text)
    clocked.emit("order", 1)
    clocked.set_state("completing")
    finish_all(clocked)
    assert not [key for key in clocked.stored_keys() if key.startswith(("source", "listeners", "schedules"))]
    assert clocked.deploy(text).state == "active"
    clocked.emit("order", 2)
    clocked.settle()
    assert clocked.payloads() == [1, 2]


@pytest.mark.parametrize(("has_runs", "code"), [(True, "workflow.completing"), (False, "workflow.archived")])
def test_a_start_that_read_the_deployment_just_before_is_refused(clocked, monkeypatch, has_runs, code):
    clocked.deploy(HOLD)
    if has_runs:
        clocked.launch_deployed("flow")
    clocked.session.deployments.clear()
    start = starting.start

    def start_too_late(*arguments):
        clocked.set_state("completing")
        return start(*arguments)

    monkeypatch.setattr(starting, "start", start_too_late)
    with pytest.raises(WorkfileError) as raised:
        clocked.launch_deployed("flow")
    assert (raised.value.code, len(clocked.summaries())) == (code, has_runs)
