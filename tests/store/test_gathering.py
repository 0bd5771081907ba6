"""The results of a wide fan-out are decided in batches, and none is left waiting."""

import pytest

from tests.support.bench import Bench
from workfile_celery.engine import inputs
from workfile_celery.runtime import claims

_WIDTH = 100
_FAN_OUT = f"""
steps:
  - each:
      wf.for_each: range({_WIDTH})
      as: number
      concurrency: {_WIDTH}
      steps: [pay: {{shop.write: {{what: rent}}}}]
"""


@pytest.fixture
def bench(redis_server, namespace):
    made = Bench(redis_server.url, namespace)
    made.start(_FAN_OUT)
    made.decide()
    yield made
    made.store.close()


def perform(bench, number, outcome=inputs.AttemptSucceeded, details=({"id": "1"},)):
    claim = bench.claim(f"each[{number}].pay")
    assert claims.take(bench.runtime, claim, "worker")
    claims.finish(bench.runtime, claim, outcome(claim.ref.step, 1, *details))


def decided(bench):
    return bench.inputs().count(inputs.AttemptSucceeded)


def test_a_fan_out_ends_with_no_beat_and_fewer_commits_than_results(bench):
    commits = []
    bench.after_each("commit", commits.append)
    for number in range(_WIDTH):
        perform(bench, number)
    assert bench.summary().status == "succeeded"
    assert decided(bench) == _WIDTH > 2 * len(commits)


def test_the_beat_asks_for_a_decider_when_no_further_result_comes(bench):
    def is_asked_for():
        bench.store.script("tick", budget=100, reap_until_ms=bench.now_ms)
        return bench.store.command("ZCARD", bench.store.keys("sent", "control")) == 1

    perform(bench, 0)
    bench.wait(19)
    perform(bench, 1)
    assert (decided(bench), is_asked_for()) == (0, False)
    bench.wait(1)
    assert is_asked_for()
    assert not bench.store.command("HEXISTS", bench.store.keys("run", bench.run), "crashes")
    bench.decide()
    assert decided(bench) == 2


def test_a_failure_is_decided_at_once(bench):
    perform(bench, 0)
    perform(bench, 1, inputs.AttemptFailed, ("shop.declined", "No."))
    assert decided(bench) == 1
    assert inputs.AttemptFailed in bench.inputs()


def test_a_result_does_not_wait_while_workers_may_be_idle(bench):
    bench.store.command("DEL", bench.store.keys("queue", "default"))
    perform(bench, 0)
    assert decided(bench) == 1
