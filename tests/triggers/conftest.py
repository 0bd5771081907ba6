import pytest

from tests.triggers.support import Bench, Desk
from workfile_triggers import admission


@pytest.fixture
def bench(tmp_path, redis_server, monkeypatch):
    # Or a busy machine would decide what a sender leaves for a worker.
    monkeypatch.setattr(admission, "_HELP_S", 600)
    with Bench(tmp_path, redis_server.url) as bench:
        yield bench


@pytest.fixture
def desk(tmp_path, redis_server):
    """No process runs until the test starts it."""
    with Desk(tmp_path, redis_server.url) as desk:
        yield desk


@pytest.fixture(scope="module")
def staffed(tmp_path_factory, redis_server):
    """A worker and a beat that tests leave running."""
    with Desk(tmp_path_factory.mktemp("staffed"), redis_server.url, lease_ms=3000) as desk:
        desk.start_worker(concurrency=3)
        desk.start_beat()
        yield desk
