"""The fixture in a Django project, whose tests pytest-django runs in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from redis import Redis

from tests.connectors.postgres import running_postgres
from workfile_celery import Client

PROJECT = Path(__file__).with_name("django_project")

pytestmark = pytest.mark.slow


def run_pytest(redis, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"WORKFILE_REDIS_URL": redis.url, **variables}
    done = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def assert_passes_without_redis(redis, **variables):
    with Redis.from_url(redis.url) as watcher:
        before = watcher.info("stats")["total_connections_received"]
        code, said = run_pytest(redis, "cases.py", **variables)
        assert code == 0, said
        assert watcher.info("stats")["total_connections_received"] == before


def test_on_sqlite(redis):
    assert_passes_without_redis(redis)


def test_on_postgresql(redis):
    with running_postgres() as port:
        assert_passes_without_redis(redis, STORE_POSTGRES_PORT=str(port))


@pytest.mark.parametrize("processes", ["1", "2"])
def test_under_djangos_runner_only_tagged_tests_reach_redis(redis, processes):
    command = [sys.executable, "-m", "django", "test", "runner_cases", "--parallel", processes]
    environment = os.environ | {"WORKFILE_REDIS_URL": redis.url, "DJANGO_SETTINGS_MODULE": "store.settings"}
    done = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert (done.returncode, "Ran 9 tests" in done.stderr) == (0, True), done.stderr
    with Client(redis.url) as client:
        assert len(client.runs()) == 2


@pytest.mark.parametrize(("scope", "real_runs"), [("django", 2), ("all", 1)])
def test_which_tests_reach_redis_and_what_a_failed_one_is_told(redis, scope, real_runs):
    _, said = run_pytest(redis, "other_cases.py", "--show-capture=all", "-o", f"workfile_intercept={scope}")
    assert "2 failed, 2 passed" in said, said
    in_an_action, meaning_a_fleet = said.split("Captured workflows")[1:]
    assert "return Order.objects.get(id=id).price * 3" in in_an_action
    assert "total: failed (action.error)" in in_an_action
    assert "mark it @pytest.mark.workfile_fleet" in meaning_a_fleet
    with Client(redis.url) as client:
        assert len(client.runs()) == real_runs
