"""Messages that a worker fetches while its slots are taken."""

from tests.support.waiting import wait_until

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
    wait_until(lambda: store.redis.llen(store.keys("queue", "default")) == 9)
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
