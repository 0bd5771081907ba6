import shutil
import sys
from pathlib import Path

import pytest

from tests.support.deployment import Deployment
from workfile_celery.client.session import Session
from workfile_celery.project import load_project


@pytest.fixture(scope="package")
def till(tmp_path_factory, redis_server):
    root = tmp_path_factory.mktemp("till")
    shutil.copy(Path(__file__).with_name("till.py"), root)
    with pytest.MonkeyPatch.context() as patch, Deployment(root, redis_server.url, 10_000) as fleet:
        fleet.env |= {"TILL_URL": redis_server.url, "TILL_PREFIX": f"till-{fleet.namespace}:"}
        hook = '[connections.hook]\nconnector = "webhook"\ndefault = true\nscheme = "token"\nquery = "k"\n'
        (root / "workfile.toml").write_text(f'connectors = ["till.py"]\n{hook}secret = "{"k" * 24}"\n')
        patch.setattr(sys, "path", list(sys.path))
        fleet.session.close()
        fleet.session = Session(fleet.session.settings, load_project(root))
        fleet.start_program(sys.executable, "-m", "celery", "-A", "till", "worker", "-P", "solo")
        fleet.start_worker(concurrency=2)
        fleet.start_beat()
        yield fleet
