import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.connectors.server import Send, Server
from tests.support.fleet import Fleet
from tests.support.paths import CHECKOUT
from tests.support.waiting import wait_until

EXAMPLES = CHECKOUT / "examples"


class Example(Fleet):
    def ok(self, *arguments):
        done = self.cli(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    def ended(self, workflow, count):
        """The workflow's runs, oldest first, once that many have ended."""

        def runs():
            found = self.json("runs", "--workflow", workflow)
            return sum(run["ended_at"] is not None for run in found) >= count and found[::-1]

        return wait_until(runs, 60, f"{count} runs of {workflow} to end")

    def sql(self, statement):
        with closing(sqlite3.connect(self.root / "data.db")) as database, database:
            return database.execute(statement).fetchall()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def service(stack):
    return stack.enter_context(Server())


@pytest.fixture
def slack(stack):
    server = stack.enter_context(Server())
    server.replies(Send(200, b"ok"))
    return server


@pytest.fixture
def example(stack, tmp_path, redis_server, namespace):
    """Start a copy of an example, with a worker and a beat."""

    def start(name, **env):
        root = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns(".workfile"))
        env["DATABASE_URL"] = "sqlite:///data.db"
        project = stack.enter_context(Example(root, redis_server.url, namespace, "10s", env))
        if (root / "schema.sql").exists():
            for statement in (root / "schema.sql").read_text().split(";"):
                project.sql(statement)
        project.start_worker()
        project.start_beat()
        return project

    return start
