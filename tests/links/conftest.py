import shutil
from pathlib import Path

import pytest

from tests.links.support import Office
from tests.support.deployment import Deployment


@pytest.fixture(scope="session")
def office(tmp_path_factory, redis_server):
    """A worker, a beat and a server that tests leave running. None of them has WORKFILE_PUBLIC_URL."""
    root, connectors = tmp_path_factory.mktemp("links"), ("bank.py", "mail.py")
    shutil.copy(Path(__file__).with_name("mail.py"), root)
    with Deployment(root, redis_server.url, lease_ms=15_000, connectors=connectors) as deployment:
        deployment.start_worker(concurrency=4, pool="threads")
        deployment.start_beat()
        with Office(deployment) as office:
            yield office
            assert "Traceback" not in office.process.log()
