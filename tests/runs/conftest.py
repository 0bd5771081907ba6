import pytest

from tests.support.deployment import Deployment


@pytest.fixture(scope="session")
def shared(tmp_path_factory, redis_server):
    """A worker and a beat that tests leave running."""
    with Deployment(tmp_path_factory.mktemp("shared"), redis_server.url) as deployment:
        deployment.worker = deployment.start_worker(concurrency=6)
        deployment.start_beat()
        yield deployment


@pytest.fixture
def own(tmp_path, redis_server):
    """No process runs until the test starts it."""
    with Deployment(tmp_path, redis_server.url, lease_ms=1000) as deployment:
        yield deployment
