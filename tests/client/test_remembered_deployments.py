"""A client remembers the deployments that it starts, and still goes by the present one."""

import pytest

from workfile_celery.client import deployments, runs
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.starting import Request
from workfile_celery.runtime.views import summary
from workfile_triggers import lifecycle


@pytest.fixture
def flow(idle):
    def deploy(kind, says):
        text = f"{{inputs: {{it: {{type: {kind}, required: true}}}}, steps: [], outputs: {{says: {says}}}}}"
        paths = [idle.write(text, "flow")]
        deployments.deploy(idle.session, deployments.plans_to_deploy(idle.session, paths))

    def says(it):
        run = runs.start_deployed(idle.session, "flow", Request({"it": it}))
        return summary(idle.session.store, run).outputs["says"]

    deploy("int", "first")
    assert [says(1), says(2)] == ["first", "first"]
    idle.deploy, idle.says = deploy, says
    return idle


@pytest.mark.parametrize(("kind", "it"), [("int", 3), ("string", "three")])
def test_a_new_version_is_started_at_once(flow, kind, it):
    flow.deploy(kind, "second")
    assert flow.says(it) == "second"


def test_a_workflow_that_was_deployed_anew_on_an_emptied_redis_is_not_taken_for_the_old(flow):
    store = flow.session.store
    store.command("DEL", *(store.keys.prefix + key for key in flow.stored_keys() if "plan:" not in key))
    flow.deploy("int", "second")
    assert flow.says(3) == "second"


def test_an_archived_workflow_is_refused_at_once(flow):
    lifecycle.set_state(flow.session.runtime, "flow", "archived")
    with pytest.raises(WorkfileError, match="archived"):
        flow.says(3)
