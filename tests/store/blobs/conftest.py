import pytest

from tests.store.blobs.support import Clocked

RETENTION = '[retention]\nsucceeded = "1h"\nended = "2h"\nevents = "3h"\n'


@pytest.fixture
def clocked(tmp_path, redis_server):
    with Clocked(tmp_path, redis_server.url, RETENTION) as clocked:
        yield clocked
