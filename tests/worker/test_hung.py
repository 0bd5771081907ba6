"""Actions that hang: the fleet goes on deciding, `doctor` notices them, and an operator abandons them."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.deployment import Deployment
from tests.support.fleet import live_processes
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from workfile_celery.client import runs
from workfile_celery.errors import WorkfileError
from workfile_celery.store import lasting, messages
from workfile_celery.telemetry import long_attempts
from workfile_celery.telemetry.metrics import exposition

pytestmark = pytest.mark.slow

PAY = "steps: [pay: {bank.pay: {what: hung, gate: open}}]"
IN_C = "steps: [pay: {stuck.in_c: {}}]"
DEAF = "steps: [pay: {stuck.deaf: {}}]"
NAP = "steps: [nap: {wf.wait: {for: 50ms}}]"
PID = "{steps: [pid: {stuck.pid: {}}], outputs: {pid: '{{ pid }}'}}"


def deployment(root, server):
    shutil.copy(Path(__file__).with_name("stuck.py"), root)
    return Deployment(root, server.url, lease_ms=1000, connectors=("bank.py", "stuck.py"))


@pytest.fixture
def fleet(tmp_path, redis_server):
    with deployment(tmp_path, redis_server) as made:
        made.start_beat()
        yield made


def hang(fleet, text=PAY, name=None):
    run = fleet.launch(text, name)
    run.reaches("hung")
    return run


def deciding(worker):
    listing = subprocess.check_output(["ps", "-Awwo", "pid=,pgid=,args="], text=True)
    rows = [line.split(maxsplit=2) for line in listing.splitlines()]
    return [int(row[0]) for row in rows if int(row[1]) == worker.pid and row[-1].endswith("worker.deciding")]


def findings(fleet, check):
    return [each for each in fleet.json("doctor")["checks"] if each["check"] == check]


@pytest.mark.parametrize(
    ("pool", "text"), [("prefork", IN_C), ("threads", PAY), ("solo", IN_C), ("gevent", PAY)]
)
def test_timers_events_and_admission_go_on_while_every_slot_hangs(fleet, pool, text):
    if pool == "gevent":
        fleet.start_program(
            sys.executable, "-m", "celery", "-A", "workfile_celery", "worker", "-P", pool, "-c", 1
        )
    else:
        fleet.start_worker(1, pool)
    hang(fleet, text)
    starved = fleet.launch(PID)
    waiting = fleet.launch("steps: [go: {wf.wait_for: {event.received: {name: go}}}]")
    batched = fleet.write(
        "{on: {event.received: {name: e}, as: e, batch: {size: 9, max_wait: 1s}}, steps: []}", "batched"
    )
    assert fleet.cli("deploy", batched).returncode == 0
    fleet.emit("e", {})
    fleet.emit("go", {}, run=waiting.id)
    assert fleet.launch(NAP).outputs() == waiting.outputs() == {}
    wait_until(lambda: fleet.json("runs", "--workflow", "batched", "--status", "succeeded"), what="the batch")
    assert starved.view().status == "running"


def test_a_message_that_needs_a_slot_is_passed_on_and_holds_up_no_decision(fleet):
    fleet.start_worker(1)
    hung, store = hang(fleet), fleet.session.store
    polls, old = store.keys("queue", messages.POLLS_QUEUE), messages.poll_template("source", "flow").encode()
    store.command("LPUSH", store.keys("queue", messages.CONTROL_QUEUE), old)
    assert fleet.launch(NAP).outputs() == {}
    assert store.command("LRANGE", polls, 0, -1) == [old]
    hung.open_gate("open")
    wait_until(lambda: not store.command("LLEN", polls), what="the pool to take the poll")


def test_deciding_outlasts_its_own_process_and_a_restart_of_redis(tmp_path):
    with RedisServer(aof=True) as server, deployment(tmp_path, server) as fleet:
        worker = fleet.start_worker(1)
        fleet.start_beat()
        hang(fleet)
        [first] = deciding(worker)
        os.kill(first, signal.SIGKILL)
        assert fleet.launch(NAP).outputs() == {}
        [second] = deciding(worker)
        server.kill()
        server.start()
        assert fleet.launch(NAP).outputs() == {}
        assert deciding(worker) == [second] != [first]
        assert "deciding process ended with code -9" in worker.log()


@pytest.mark.parametrize(
    ("sent", "group"), [(signal.SIGTERM, False), (signal.SIGTERM, True), (signal.SIGKILL, False)]
)
def test_the_deciding_process_ends_with_its_worker(fleet, sent, group):
    worker = fleet.start_worker(1, "threads")
    fleet.launch(PID).outputs()
    [pid] = deciding(worker)
    worker.signal(sent, group=group)
    assert worker.wait() == (0 if sent == signal.SIGTERM else -sent)
    wait_until(lambda: pid not in live_processes(), what="the deciding process to end")
    assert "started again" not in worker.log()


def test_a_worker_without_the_control_queue_does_not_decide(fleet):
    worker = fleet.start("worker", "-c", 1, "--queues", "default")
    fleet.launch(PID).outputs()
    assert deciding(worker) == []
    assert [each["message"].partition(" ")[2] for each in findings(fleet, "workers")] == ["serves default."]


def test_doctor_and_the_metrics_name_hung_attempts_and_its_command_frees_the_slot(fleet):
    fleet.start_worker(2)
    store, first = fleet.session.store, hang(fleet, name="first")
    wait_until(lambda: long_attempts.find(store).attempts, what="the attempt to be long")
    [warning] = findings(fleet, "attempts")
    assert (warning["status"], warning["fix"]) == ("warning", f"workfile abandon {first.id} pay --attempt 1")
    assert findings(fleet, "slots") == []

    hang(fleet, name="second")
    wait_until(lambda: long_attempts.find(store).blocked, what="the worker to be blocked")
    assert [each["status"] for each in findings(fleet, "slots")] == ["fault"]
    metrics = set(exposition(store).decode().splitlines())
    assert metrics >= {'workfile_attempts_long{workflow="first"} 1.0', "workfile_workers_blocked 1.0"}

    starved = fleet.launch(PID)
    assert fleet.cli(*warning["fix"].split()[1:]).returncode == 0
    assert starved.outputs()
    assert [hold.path for hold in first.until("held").held] == ["pay"]
    wait_until(lambda: not long_attempts.find(store).blocked, what="the worker to be free")
    assert [each.ref.workflow for each in long_attempts.find(store).attempts] == ["second"]
    assert first.ledger() == ["hung"]


def test_an_attempt_within_its_timeout_or_with_progress_is_not_long(fleet):
    fleet.start_worker(2)
    hang(fleet, "steps: [pay: {bank.pay: {what: hung, gate: open}, timeout: 1h}]")
    hang(fleet, "steps: [pay: {stuck.reporting: {}}]")
    store = fleet.session.store

    def oldest_ms():
        reports = [each for each in lasting.reports(store) if isinstance(each, lasting.Slots)]
        return min(age_ms for _, age_ms in reports[0].taken) if reports and len(reports[0].taken) == 2 else 0

    wait_until(lambda: oldest_ms() > 5000, what="both slots to be reported")
    assert long_attempts.find(store) == ([], [], [])


@pytest.mark.parametrize("text", [IN_C, DEAF])
def test_a_process_that_clings_to_an_abandoned_attempt_is_replaced(fleet, text):
    fleet.start_worker(1)
    before = fleet.launch(PID).outputs()
    hung = hang(fleet, text)
    wait_until(lambda: long_attempts.find(fleet.session.store).blocked, what="the worker to be blocked")
    assert runs.abandon(fleet.session, hung.id, "pay", by="ann") == 1
    assert fleet.launch(PID).outputs() != before
    assert (hung.until("held").status, hung.ledger()) == ("held", ["hung"])
    assert [line["by"] for line in hung.history() if line.get("cause") == "abandoned"] == ["ann"]


def test_abandoning_lets_a_cancelled_run_go_on_and_is_recorded_once(fleet):
    fleet.start_worker(1)
    before = fleet.launch(PID).outputs()
    hung = hang(fleet)
    hung.cancel()
    for path, attempt in (("other", None), ("pay", 2)):
        with pytest.raises(WorkfileError) as refusal:
            runs.abandon(fleet.session, hung.id, path, attempt)
        assert refusal.value.code == "run.not_running"
    runs.abandon(fleet.session, hung.id, "pay", by="ann")
    [hold] = hung.until("held").held
    assert "It was abandoned by ann." in hold.message
    assert fleet.launch(PID).outputs() == before
    with pytest.raises(WorkfileError, match="No worker is running"):
        runs.abandon(fleet.session, hung.id, "pay")
    hung.resolve("pay", "retry")
    assert (hung.ended().status, hung.ledger()) == ("cancelled", ["hung"])


def test_a_thread_keeps_its_lease_and_its_late_result_counts(fleet):
    fleet.start_worker(1, "threads")
    hung, store = hang(fleet), fleet.session.store
    for by in ("ann", "bob"):
        runs.abandon(fleet.session, hung.id, "pay", by=by)
    hung.until("held")
    wait_until(lambda: long_attempts.find(store).blocked, what="several leases to pass")
    assert [(line["cause"], line["by"]) for line in hung.history() if "cause" in line] == [
        ("abandoned", "ann")
    ]
    hung.open_gate("open")
    assert hung.outputs() == {}


def test_an_abandoned_read_spends_one_of_its_tries(fleet):
    fleet.start_worker(1)
    read = hang(
        fleet, "steps: [see: {bank.look: {what: hung, gate: open}, retry: {attempts: 2, backoff: none}}]"
    )
    runs.abandon(fleet.session, read.id, "see")
    read.reaches("hung", 2)
    assert runs.abandon(fleet.session, read.id, "see") == 2
    assert read.ended().error["code"] == "action.lost"


@pytest.mark.parametrize(
    ("histogram", "usual_s"),
    [({"0.1": 99, "300.0": 1}, 0.1), ({"0.1": 90, "300.0": 10}, 300), ({"inf": 2, "us": 8 * 10**9}, 4000)],
)
def test_the_usual_time_leaves_out_only_the_rarest(histogram, usual_s):
    assert long_attempts.usual_s(histogram) == usual_s
