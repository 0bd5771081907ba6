"""What `validate` and `doctor` say of an existing task's app."""

import pytest

from tests.support.deployment import Deployment

CONNECTOR = """
from celery import Celery
from workfile_celery.sdk import Connector

app = Celery(broker="memory://", set_as_current=False)
app.conf.update({settings})

@app.task(name="billing.price", shared=False)
def price(calls): ...

billing = Connector("billing", version="1.0.0")
billing.task(price)
billing.task(price, name="price_later", wait=False)
"""
AWAITS = "# billing.price is slow.\nsteps:\n  - a:\n      billing.price: {calls: 1}\n"


@pytest.fixture
def project(tmp_path, redis_server):
    with Deployment(tmp_path, redis_server.url, connectors=("billing.py",)) as deployment:
        deployment.configure = lambda **settings: (tmp_path / "billing.py").write_text(
            CONNECTOR.format(settings=settings)
        )
        yield deployment


def task_findings(project):
    return [finding for finding in project.json("doctor")["checks"] if finding["check"] == "tasks"]


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        (None, "has no result backend"),
        ("rpc://", "only one process can read"),
        ("cache+memory://", "only one process can read"),
        ("no-such-backend", "cannot be set up"),
    ],
)
def test_validate_points_at_a_task_whose_result_cannot_be_had(project, backend, words):
    project.configure(result_backend=backend)
    done = project.cli("validate", project.write(AWAITS, "bill"))
    assert done.returncode == 1
    assert all(part in done.stdout for part in ("task.backend", "bill.yaml:4:7", words, "wait=False"))


def test_a_task_that_is_not_awaited_needs_no_backend_and_nor_does_a_plan(project):
    project.configure()
    assert (
        project.cli("validate", project.write("steps: [{a: {billing.price_later: {calls: 1}}}]")).returncode
        == 0
    )
    assert project.cli("plan", project.write(AWAITS)).returncode == 0


def test_validate_opens_no_database(project):
    project.configure(result_backend="db+sqlite:///results.db", task_always_eager=True)
    assert project.cli("validate", project.write(AWAITS)).returncode == 0
    assert not (project.root / "results.db").exists()


@pytest.mark.slow
def test_doctor_names_each_task_that_would_fail(project):
    project.configure()
    (finding,) = task_findings(project)
    assert finding["status"] == "fault"
    assert "billing.price fail. The Celery app of billing.price has no result backend" in finding["message"]
    project.configure(result_backend="db+sqlite:///results.db", task_always_eager=True)
    assert ["task_always_eager" in finding["message"] for finding in task_findings(project)] == [True, True]
    project.configure(result_backend="db+sqlite:///results.db")
    assert [finding["status"] for finding in task_findings(project)] == ["ok"]
