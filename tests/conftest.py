import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_configure():
    # A shell ignores SIGINT in a background job, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Before collection, so that not even an import can reach the developer's own deployment.
    for name in [name for name in os.environ if name.startswith("WORKFILE_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def redis_server():
    """One server for each xdist worker. A test that stops or reconfigures Redis starts its own."""
    from tests.support.redis_server import RedisServer

    with RedisServer() as server:
        yield server


@pytest.fixture
def namespace():
    return f"test{uuid.uuid4().hex[:12]}"
