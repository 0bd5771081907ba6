import pytest

from tests.erasing.support import Rotating
from workfile_celery.client import rekeying
from workfile_celery.store import keyring
from workfile_triggers import admission


@pytest.fixture
def rotating(tmp_path, redis_server, monkeypatch):
    """Every process sees a switch at once, so `rekey` has nothing to wait for."""
    monkeypatch.setattr(admission, "_HELP_S", 600)
    monkeypatch.setattr(keyring, "FRESH_S", 0)
    monkeypatch.setattr(rekeying, "_IN_FLIGHT_S", 0)
    with Rotating(tmp_path, redis_server.url) as rotating:
        yield rotating
