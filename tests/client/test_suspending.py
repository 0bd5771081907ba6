"""`workfile suspend`, `cancel --no-undo` and `complete`, and what the other commands then say."""

import pytest

from tests.formats.serverless.support import start
from tests.support.waiting import wait_until
from tests.support.world import HANG, LOST
from workfile_celery.client import runs
from workfile_celery.engine.inputs import Resumed, Suspended

PAYS = """
steps:
  - first: {bank.pay: {what: first, gate: open}, undo: [back: {bank.pay: {what: back}}]}
  - second: {bank.pay: {what: second}}
"""


@pytest.mark.slow
def test_a_run_is_held_before_its_next_step_and_every_command_says_so(fleet):
    run = fleet.launch(PAYS, "halted")
    run.reaches("first")
    said = fleet.cli("suspend", run.id).stderr
    assert "The run is suspended." in said
    assert "will finish: first" in said
    run.open_gate("open")
    wait_until(lambda: run.outcomes() == {"first": "succeeded"})
    resuming = f"workfile suspend --resume {run.id}"
    assert fleet.cli("show", run.id).stdout.count(resuming) == 1
    assert resuming in fleet.cli("doctor").stdout
    assert run.id in fleet.cli("runs", "--status", "suspended").stdout
    assert run.ledger() == ["first"]
    assert "would resume 1 of 1" in fleet.cli("suspend", "--resume", "--workflow", "halted").stderr
    fleet.json("suspend", "--resume", "--workflow", "halted", "--yes")
    assert (run.ended().status, run.ledger()) == ("succeeded", ["first", "second"])
    assert fleet.cli("suspend", run.id).stderr.startswith("error[run.ended]")


@pytest.mark.slow
def test_an_attempt_that_waits_for_a_worker_is_not_made_until_the_run_is_resumed(idle):
    run = idle.launch("steps: [pay: {bank.pay: {what: held}}]")
    runs.set_suspended(idle.session, run.id, True)
    idle.start_worker(concurrency=1, pool="threads")
    # The worker has by then passed the first run's message.
    idle.launch("steps: [pay: {bank.pay: {what: other}}]").ended()
    assert (run.view().status, run.ledger()) == ("suspended", [])
    runs.set_suspended(idle.session, run.id, False)
    assert ([step.attempts for step in run.ended().steps], run.ledger()) == ([1], ["held"])


@pytest.mark.slow
def test_cancelling_without_undos_lists_a_write_that_is_still_in_flight(fleet):
    run = fleet.launch(PAYS, "kept")
    run.reaches("first")
    [planned] = fleet.json("cancel", "--no-undo", "--workflow", "kept")["runs"]
    assert planned["detail"] == "Writes left standing: first (bank.pay, in flight)."
    assert fleet.cli("cancel", "--no-undo", run.id).stdout.split()[4:] == [
        *("first", "bank.pay", "in_flight", run.id)
    ]
    run.open_gate("open")
    assert (run.ended().status, run.ledger()) == ("cancelled", ["first"])
    assert "without its undos. Writes left standing: first (bank.pay)." in fleet.cli("show", run.id).stdout


@pytest.mark.slow
def test_complete_says_what_is_left_to_finish(fleet):
    fleet.json("deploy", fleet.write("steps: [nap: {wf.wait: {for: 1d}}]", "retiring"))
    run = fleet.launch_deployed("retiring")
    done = fleet.cli("complete", "retiring")
    assert done.stdout == "retiring is now completing at version 1.\n"
    assert "runs in flight 1, queued runs 0" in done.stderr
    run.cancel()
    wait_until(lambda: fleet.json("workflows", "retiring")["state"] == "archived")


def test_serverless_workflow_announces_one_halt_for_a_suspension_and_a_hold_within_it():
    def told():
        return [event["type"].split(".")[3] for event in world.announced if ".workflow." in event["type"]]

    text = "do: [{pay: {call: http, with: {method: post, endpoint: 'http://127.0.0.1/'}}}]"
    world = start(text, scripts={"pay": [HANG]}).post(Suspended()).post(Suspended())
    assert told() == ["started", "suspended"]
    world.post(Resumed()).post(Suspended()).answer("pay", LOST).resolve("pay", "value", 1).post(Resumed())
    assert told() == ["started", "suspended", "resumed", "suspended", "resumed", "completed"]
    assert len({event["id"] for event in world.announced}) == len(world.announced)
