import pytest

from tests.connectors.server import Server
from tests.notify.support import Office, Postbox


@pytest.fixture
def office(tmp_path, redis_server):
    with Office(tmp_path, redis_server.url) as office:
        yield office.furnish()


@pytest.fixture
def postbox(office):
    with Postbox() as postbox:
        office.configure(postbox.config)
        yield postbox


@pytest.fixture
def service():
    with Server() as server:
        yield server
