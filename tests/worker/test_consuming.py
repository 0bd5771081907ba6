"""A worker takes a message only for a free slot, on every pool, and whatever becomes of its connections."""

import sys

import pytest

from tests.support.fleet import Process
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SLOW = "steps: [{a: {bank.look: {what: a, gate: gate}}}]"
QUICK = "steps: [{a: {bank.look: {what: a}}}]"


def start_worker(deployment, *options):
    command = [sys.executable, "-m", "celery", "-A", "workfile_celery", "worker", "--without-mingle"]
    worker = Process([*command, *options], deployment.root, deployment.env, deployment.root / "celery.log")
    deployment.processes.append(worker)
    return worker


def askers(redis):
    """The ids of the connections that are waiting for a message."""
    return {client["id"] for client in redis.client().client_list() if client["cmd"] == "brpop"}


def lose_connections(redis):
    """Drop the worker's connections, and wait until it listens for commands again."""
    client = redis.client()
    client.client_kill_filter(_type="pubsub")
    client.client_kill_filter(_type="normal")
    wait_until(lambda: client.client_list(_type="pubsub"))


@pytest.mark.parametrize(
    "options", ["-c 1", "--autoscale 1,1", "-c 1 -P threads", "-c 1 -P gevent", "-P solo"]
)
def test_a_busy_worker_leaves_messages_to_others(own, options):
    # With no beat, a message that stayed with the first worker would never be sent again.
    slow = own.launch(SLOW)
    others = [own.launch(QUICK) for _ in range(3)]
    start_worker(own, *options.split())
    slow.reaches("a")
    own.start_worker(concurrency=1)
    assert [run.outputs() for run in others] == [{}] * 3
    slow.open_gate("gate")
    assert slow.outputs() == {}


def test_a_green_thread_that_comes_free_is_given_the_next_message(own):
    # Were the worker to wait out its poll each time, this would take minutes.
    runs = [own.launch(QUICK, "quick") for _ in range(60)]
    start_worker(own, "-c", "1", "-P", "gevent")
    assert runs[-1].outputs() == {}


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_slot_stays_taken_through_a_reconnection_and_comes_free_after_it(alone, redis, pool):
    first = alone.launch(SLOW)
    start_worker(alone, "-c", "2", "-P", pool)
    first.reaches("a")
    lose_connections(redis)
    # None of these may be put behind the first.
    assert [alone.launch(QUICK).outputs() for _ in range(4)] == [{}] * 4
    second = alone.launch(SLOW)
    second.reaches("a")
    waiting = alone.launch(SLOW)
    relief = alone.start_worker(concurrency=1)
    waiting.reaches("a")
    for run in (first, second, waiting):
        run.open_gate("gate")
        assert run.outputs() == {}
    relief.terminate()
    for run in [alone.launch(SLOW), alone.launch(SLOW)]:
        run.reaches("a")


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_worker_goes_on_after_redis_has_closed_its_idle_connection(alone, redis, pool):
    slow = alone.launch(SLOW)
    # Without `control` it has no deciding process, which would ask for messages too.
    start_worker(alone, "-c", "1", "-P", pool, "-Q", "default")
    slow.reaches("a")
    (idle,) = askers(redis)
    redis.client().client_kill_filter(_id=idle)
    slow.open_gate("gate")
    assert (slow.outputs(), alone.launch(QUICK).outputs()) == ({}, {})
