"""A run's page, when its history has steps that its plan now knows by other names."""

from tests.server.dashboard.site import words
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime.moving import Mover, MoveRequest

FLOW = """
steps:
  - each_one: {wf.for_each: [1], as: i, steps: [pay_it: {bank.mishap: {kind: doubt}}]}
"""


def test_a_held_step_is_shown_and_resolved_by_its_old_path(site):
    run = site.deployment.launch(FLOW)
    path = site.deployment.write(
        FLOW.replace("each_one", "every").replace("pay_it", "settle"), run.until("held").workflow
    )
    request = MoveRequest({"each_one": "every", "pay_it": "settle"})
    assert (
        Mover(site.session.runtime, plan_of(site.session.project, path), request).move(run.id).outcome
        == "moved"
    )
    for query in ({}, {"step": "each_one[0].pay_it"}):
        page = site.visitor().get(f"/runs/{run.id}", params=query)
        assert page.status_code == 200
        assert "each_one[0].pay_it" in words(page)
    run.resolve("each_one[0].pay_it", "value", {"id": "p1"})
    assert run.outputs() == {}
    assert site.visitor().get(f"/runs/{run.id}").status_code == 200
