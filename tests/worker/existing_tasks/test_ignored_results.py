"""Tasks with `ignore_result`, whose workers before Celery 5.6.3 store nothing whatever the message asks.

The task's worker runs on TASK_WORKER_PYTHON if that is set, which `make test-oldest` uses to mix versions.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import celery
import pytest

from tests.support.deployment import Deployment
from tests.support.fleet import Process
from tests.support.waiting import wait_until
from workfile_celery.runtime.views import summary

pytestmark = pytest.mark.slow

PYTHON = os.environ.get("TASK_WORKER_PYTHON", sys.executable)
HEEDS = (5, 6, 3)


class Quiet(Deployment):
    def __init__(self, root, url, backend, by):
        super().__init__(root, url, connectors=("hush.py",))
        self.backend, self.by = backend, by
        asking = f"import celery, sys; sys.exit(celery.VERSION[:3] < {HEEDS})"
        self.is_old = subprocess.run([PYTHON, "-c", asking], check=False).returncode == 1
        self.env |= {"QUIET_BROKER": url, "QUIET_PREFIX": f"quiet-{self.namespace}:", "QUIET_BY": by}
        self.env["QUIET_BACKEND"] = url if backend == "redis" else f"db+sqlite:///{root}/results.db"
        for name in ("quiet.py", "hush.py"):
            shutil.copy(Path(__file__).with_name(name), root)
        # Two processes that made the backend's tables at once would collide.
        making = "import quiet; quiet.app.backend.get_task_meta('none')"
        subprocess.run([PYTHON, "-c", making], cwd=root, env=self.env, check=True)
        command = [PYTHON, "-m", "celery", "-A", "quiet", "worker", "-c2", "-Qhushed", "--without-mingle"]
        self.processes.append(Process(command, root, self.env, root / "quiet.log"))
        self.start_worker(concurrency=1)
        self.start_beat()

    @property
    def loses_values(self):
        return self.is_old and (self.backend, self.by) == ("database", "app")

    def step(self, body):
        path = self.write(f"steps: [{{it: {{{body}}}}}]\noutputs: {{it: '{{{{ it }}}}'}}")
        run = self.json("run", path, "--detach")["id"]
        wait_until(lambda: self.status(run) in ("succeeded", "failed", "held"), 60)
        return self.json("show", run)

    def status(self, run):
        return summary(self.session.store, run).status


@pytest.fixture(scope="module", params=["redis app", "redis task", "database app", "database task"])
def quiet(request, tmp_path_factory, redis_server):
    with Quiet(tmp_path_factory.mktemp("quiet"), redis_server.url, *request.param.split()) as started:
        yield started


def test_a_value_is_given_or_else_the_task_is_refused_or_its_run_is_told(quiet):
    view = quiet.step("hush.total: {amounts: [1, 2]}")
    if (quiet.backend, quiet.by) == ("database", "app") and celery.VERSION[:3] < HEEDS:
        assert view["error"]["code"] == "task.backend"
        assert "ignore_result=False" in view["error"]["message"]
    elif quiet.loses_values:
        assert "succeeded, but its worker kept no result" in view["held"][0]["message"]
    else:
        assert view["outputs"] == {"it": {"total": 3}}


def test_a_task_that_is_known_by_name_alone_does_not_hang(quiet):
    view = quiet.step("hush.total_by_name: {amounts: [1, 2]}")
    if quiet.loses_values:
        assert "succeeded, but its worker kept no result" in view["held"][0]["message"]
    else:
        assert view["outputs"] == {"it": {"total": 3}}


def test_a_task_that_returns_nothing_succeeds_everywhere(quiet):
    assert quiet.step("hush.mail: {to: ada}")["outputs"] == {"it": None}
    assert len((quiet.root / "ada").read_text().split()) == 1


def test_a_read_fails_with_what_is_known_of_its_exception(quiet):
    is_lost = quiet.is_old and quiet.backend == "database"
    code = quiet.step("hush.refuse_read: {}")["error"]["code"]
    assert code == ("task.failed" if is_lost else "task.LookupError")


def test_a_write_that_wraps_a_timeout_is_ambiguous_though_no_traceback_shows_it(quiet):
    assert "quiet.refuse failed" in quiet.step("hush.refuse: {}")["held"][0]["message"]
