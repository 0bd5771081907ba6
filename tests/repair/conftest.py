import pytest

from tests.support.deployment import Deployment


@pytest.fixture(scope="session")
def fleet(tmp_path_factory, redis_server):
    """A worker and a beat that tests leave running."""
    with Deployment(tmp_path_factory.mktemp("repair"), redis_server.url) as deployment:
        deployment.start_worker(concurrency=3)
        deployment.start_beat()
        yield deployment


@pytest.fixture
def idle(tmp_path, redis_server):
    """No process runs until the test starts it."""
    with Deployment(tmp_path, redis_server.url) as deployment:
        yield deployment
