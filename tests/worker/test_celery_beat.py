"""Our beat under Celery's own commands."""

import os
import signal

import pytest

from tests.support.deployment import Deployment
from tests.support.fleet import live_processes
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from tests.worker.hosting.support import celery

pytestmark = pytest.mark.slow

NAP = "steps: [{nap: {wf.wait: {for: 200ms}}}]"


def test_celery_beat_fires_timers_and_schedules_and_leaves_no_file(idle):
    idle.start_worker(1)
    beat = celery(idle, "beat")
    assert idle.launch(NAP).ended().status == "succeeded"
    idle.cli("deploy", idle.write("{on: {schedule.every: {interval: 1s}}, steps: []}", "ticks"))
    wait_until(lambda: idle.json("runs", "--workflow", "ticks"))
    assert beat.terminate() == 0
    assert "Traceback" not in beat.log() and not list(idle.root.glob("celerybeat*"))


@pytest.mark.parametrize("pool", ["prefork", "threads"])
@pytest.mark.parametrize("command", ["workfile", "celery"])
def test_one_command_is_enough_and_outlasts_a_restart_of_redis(tmp_path, command, pool):
    with RedisServer(aof=True) as redis, Deployment(tmp_path, redis.url) as deployment:
        arguments = ["worker", "-B", "-c", 1, "--pool", pool]
        worker = deployment.start(*arguments) if command == "workfile" else celery(deployment, *arguments)
        assert deployment.launch(NAP).ended().status == "succeeded"
        redis.restart()
        assert deployment.launch(NAP).ended().status == "succeeded"
        worker.signal(signal.SIGTERM, group=command == "celery")
        assert worker.wait() == 0
        wait_until(lambda: worker.pid not in live_processes().values(), what="the beat to end")


def started_with_beat(deployment):
    """A worker of threads that does not serve `control`, so that its one child is its beat."""
    worker = deployment.start("worker", "--beat", "--pool", "threads", "--queues", "default")
    deployment.launch("steps: [{a: {bank.echo: {}}}]").ended()
    (beat,) = [pid for pid, group in live_processes().items() if group == worker.pid != pid]
    return worker, beat


def test_a_worker_does_not_go_on_without_its_beat(idle):
    worker, beat = started_with_beat(idle)
    os.kill(beat, signal.SIGKILL)
    assert worker.wait() == 1
    assert "beat has ended" in worker.log()


def test_a_beat_does_not_outlive_its_killed_worker(idle):
    worker, beat = started_with_beat(idle)
    worker.signal(signal.SIGKILL)
    wait_until(lambda: beat not in live_processes(), what="the beat to end")


def test_another_scheduler_is_refused(idle):
    beat = celery(idle, "beat", "--scheduler", "celery.beat:Scheduler")
    assert beat.wait() == 1
    assert "would fire no workflow" in beat.log()
