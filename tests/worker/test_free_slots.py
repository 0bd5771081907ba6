"""A worker takes a message only for a free slot."""

import signal

import pytest

from tests.support.waiting import wait_until
from workfile_celery.store import measures

pytestmark = pytest.mark.slow

ONE = "steps: [{a: {bank.pay: {what: a}}}]"
QUICK_THEN_SLOW = """
steps:
  - each:
      wf.for_each: range(30)
      as: n
      concurrency: 30
      steps:
        - look: {bank.look: {what: "{{ n }}!", gate: "{{ n == 20 ? 'gate' : null }}"}}
"""
QUICK = """
steps:
  - each:
      wf.for_each: range(400)
      as: n
      concurrency: 400
      steps: [{paid: {bank.pay: {what: "{{ n }}!"}}}]
"""


def test_a_slow_action_keeps_no_message_from_other_workers(own):
    # With no beat, a message that stayed with the first worker would never be sent again.
    run = own.launch(QUICK_THEN_SLOW)
    own.start_worker(concurrency=1)
    run.reaches("20!")
    store = own.session.store
    wait_until(lambda: measures.queue_depth(store, "default") == 9)
    own.start_worker(concurrency=1)
    run.reaches("29!")
    run.open_gate("gate")
    assert (run.outputs(), sorted(run.ledger())) == ({}, sorted(f"{n}!" for n in range(30)))


def test_a_busy_worker_stops_promptly_and_takes_no_message_with_it(own):
    run = own.launch(QUICK)
    worker = own.start_worker()
    run.reaches("50!")
    assert worker.terminate(timeout=25) == 0
    own.start_worker()
    assert (run.outputs(), sorted(run.ledger())) == ({}, sorted(f"{n}!" for n in range(400)))


def test_a_thread_that_comes_free_is_given_the_next_message(own):
    # Were the worker to wait for its event loop's timeout each time, this would take minutes.
    run = own.launch(QUICK.replace("400", "100"))
    own.start_worker(concurrency=1, pool="threads")
    assert (run.outputs(), len(run.ledger())) == ({}, 100)


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_draining_worker_keeps_no_message_that_its_last_request_took(own, pool):
    slow = own.launch("steps: [{a: {bank.pay: {what: a, gate: gate}}}]")
    ending = own.launch("steps: [{a: {bank.pay: {what: a, gate: gate}}}]")
    worker = own.start_worker(concurrency=3, pool=pool)
    slow.reaches("a")
    ending.reaches("a")
    worker.signal(signal.SIGTERM)
    wait_until(lambda: "Warm shutdown" in worker.log())
    # This wakes the event loop, which stops with its request for the free slot still open.
    ending.open_gate("gate")
    ending.outputs()
    late = own.launch(ONE)
    own.start_worker()
    assert late.outputs() == {}
    slow.open_gate("gate")
    assert (slow.outputs(), worker.wait()) == ({}, 0)


def test_a_busy_worker_reconnects_cleanly(alone, redis):
    run = alone.launch(QUICK)
    worker = alone.start_worker()
    alone.start_beat()
    for written in range(40, 400, 40):
        wait_until(lambda count=written: len(run.ledger()) >= count)
        redis.client().client_kill_filter(_type="normal")
    assert (run.outputs(), sorted(run.ledger())) == ({}, sorted(f"{n}!" for n in range(400)))
    assert "FreeSlots" not in worker.log()
    assert "free_slots" not in worker.log()
