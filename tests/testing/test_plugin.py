"""The plugin in a project that has no Django."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

CASES = """
import sys
import pytest

sys.modules["django"] = sys.modules["asgiref"] = None

def test_the_plugin_has_loaded_nothing_of_weight():
    own = {name for name in sys.modules if name.startswith("workfile")}
    last_parts = {name.rpartition(".")[2] for name in own}
    assert last_parts == {"workfile_celery", "testing", "pytest_plugin", "pytest_fleet"}
    assert not {"redis", "celery", "msgspec"} & sys.modules.keys()

@pytest.fixture(scope="module")
def client():
    from workfile_celery import Client
    return Client()

@pytest.fixture
def run(client):
    yield (run := client.start("flow"))
    run.cancel()

@pytest.mark.parametrize("again", [1, 2])
def test_each_test_has_a_fleet_of_its_own_from_its_first_fixture_to_its_last(run, workfile, again):
    workfile.real("log.*")
    assert [each.id for each in workfile.started] == [run.id]
    assert run.result() == {}

def test_other_tests_keep_the_real_client(client):
    with pytest.raises(Exception, match="WORKFILE_EMBEDDED=0"):
        client.start("flow")

@pytest.mark.workfile_fleet
def test_a_marked_test_keeps_it_beside_the_fixture(client, workfile):
    assert workfile.run("flow.yaml").status == "succeeded"
    test_other_tests_keep_the_real_client(client)
"""


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-W", "error", "-p", "workfile"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "WORKFILE_EMBEDDED": "0"}
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=environment)
    return done.stdout + done.stderr


def test_it_is_light_and_needs_no_django(empty):
    empty.write("flow.yaml", "steps: [say: {log.info: {message: hello}}]")
    empty.write("test_app.py", CASES)
    assert "5 passed" in (said := run_pytest()), said


def test_a_misspelt_scope_is_refused(empty):
    assert "workfile_intercept is one of fixture, django, all" in run_pytest("-o", "workfile_intercept=al")
