"""Real workers whose slots go from one attempt to the next without the broker."""

import json
import signal
from collections import Counter

import pytest

from tests.store.test_fair_lines import flood
from tests.support.waiting import wait_until
from tests.worker.hosting.support import POOLS, celery, each, run, start_worker, team
from workfile_celery.store import measures
from workfile_celery.store.messages import task_id

pytestmark = pytest.mark.slow

RECORDING = """
    import json, os
    from celery import current_task, signals

    def note(*parts):
        with open("seen", "a") as seen:
            print(json.dumps(parts), file=seen)

    signals.task_received.connect(lambda request, **_: note("broker", request.id), weak=False)
    signals.task_prerun.connect(lambda task_id, **_: note("prerun", task_id), weak=False)
    signals.task_postrun.connect(lambda task_id, state, **_: note(state, task_id), weak=False)

    @app.action
    def step(ctx: Context, n: int) -> int:
        note("action", current_task.request.id)
        if n < 0:
            raise ActionError("app.refused", "No.")
        return os.getpid()
    """


@pytest.mark.parametrize("pool", POOLS)
def test_each_attempt_is_a_task_with_its_own_id_and_signals(tmp_path, redis_server, pool):
    steps = [{f"s{n}": {"app.step": {"n": n}}} for n in (*range(30), -1)]
    with team(tmp_path, redis_server, RECORDING) as deployment:
        worker = start_worker(deployment, pool, 1)
        ended = run(deployment, json.dumps({"steps": steps}).replace("s-1", "last"))
        assert ended["error"]["code"] == "app.refused"
        worker.terminate()
    seen = [json.loads(line) for line in (tmp_path / "seen").read_text().splitlines()]
    ids = [task_id(ended["id"], path, 1) for path in (*(f"s{n}" for n in range(30)), "last")]
    ends = ["SUCCESS"] * 30 + ["FAILURE"]
    expected = [[what, id] for id, end in zip(ids, ends, strict=True) for what in ("prerun", "action", end)]
    assert [line for line in seen if line[0] != "broker"] == expected
    assert sum(what == "broker" for what, _ in seen) < 15


def test_a_process_is_replaced_after_so_many_attempts(tmp_path, redis_server):
    with team(tmp_path, redis_server, RECORDING) as deployment:
        worker = celery(deployment, "worker", "-c", 1, "--max-tasks-per-child", 7, "-Q", "default")
        deployment.start("worker", "-c", 1, "-Q", "control")
        assert list(Counter(each(deployment, "step", 30)).values()) == [7, 7, 7, 7, 2]
        assert "ERROR" not in worker.log()


def test_a_slot_takes_nothing_from_a_queue_that_its_worker_does_not_serve(idle):
    idle.start("worker", "-c", 1, "-Q", "control,default")
    mixed = idle.launch("steps: [{a: {bank.pay: {what: a}}}, {gold: {bank.count_gold: {}}}]")
    wait_until(lambda: measures.queue_depth(idle.session.store, "vault") == 1)
    idle.launch(flood(20)).outputs()
    assert mixed.outcomes()["gold"] != "succeeded"
    idle.start("worker", "-c", 1, "-Q", "vault")
    mixed.outputs()


@pytest.mark.parametrize("group", [False, True])
def test_a_draining_slot_takes_no_more_and_leaves_no_claim(idle, group):
    steps = "{a: {bank.pay: {what: a}}}, {b: {bank.pay: {what: b, gate: gate}}}, {c: {bank.pay: {what: c}}}"
    chain = idle.launch(f"steps: [{steps}]")
    worker = idle.start_worker(1)
    chain.reaches("b")
    worker.signal(signal.SIGTERM, group=group)
    wait_until(lambda: "Warm shutdown" in worker.log())
    chain.open_gate("gate")
    assert (worker.wait(), chain.ledger()) == (0, ["a", "b"])
    # With no beat, a claim that was left behind would stand for ever.
    idle.start_worker(1)
    assert (chain.outputs(), chain.ledger()) == ({}, ["a", "b", "c"])
