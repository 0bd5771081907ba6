import itertools

import pytest

from tests.server.support import CONFIG, HOOK_SECRET
from tests.support.deployment import Deployment
from tests.support.server import Server

_names = (f"api{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def server(tmp_path_factory, redis_server):
    """With a worker and a beat, which tests leave running."""
    root, env = tmp_path_factory.mktemp("server"), {"HOOK_SECRET": HOOK_SECRET}
    with Deployment(root, redis_server.url, lease_ms=10_000, config=CONFIG, env=env) as deployment:
        deployment.start_worker(concurrency=4, pool="threads")
        deployment.start_beat()
        with Server(deployment, "--max-body", 200_000) as server:
            yield server
            assert "Traceback" not in server.process.log()


@pytest.fixture(scope="session")
def api(server):
    return server.api("admin", name="root")


@pytest.fixture(scope="session")
def billing(server, api):
    """The category of the notification workflows here."""
    category = {"key": "billing", "name": "Billing", "default_channels": ["email"]}
    api.post(f"{server.url}/v1/preferences/categories", json=category).raise_for_status()


@pytest.fixture
def name():
    """For a workflow of this test alone."""
    return next(_names)
