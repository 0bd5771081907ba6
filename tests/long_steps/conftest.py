import pytest

from tests.long_steps.support import with_loader


@pytest.fixture(scope="session")
def depot(tmp_path_factory, redis_server):
    """A worker and a beat that tests leave running."""
    with with_loader(tmp_path_factory.mktemp("depot"), redis_server.url, lease_ms=5_000) as deployment:
        deployment.start_worker(concurrency=4, pool="threads")
        deployment.start_beat()
        yield deployment


@pytest.fixture
def yard(tmp_path, redis):
    """No process runs until the test starts it, leases are short, and the Redis is the test's own."""
    with with_loader(tmp_path, redis.url, lease_ms=1_500) as deployment:
        yield deployment
