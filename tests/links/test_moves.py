"""Links that were sent before their run was moved."""

from tests.links.support import approval
from workfile_celery.project.workflow_files import plan_of
from workfile_celery.runtime.moving import Mover, MoveRequest


def move(office, run, text, **renames):
    session = office.deployment.session
    plan = plan_of(session.project, office.deployment.write(text, run.view().workflow))
    return Mover(session.runtime, plan, MoveRequest(renames)).move(run.id)


def test_a_link_outlives_a_rename_and_shows_its_new_words_but_keeps_its_payload(office):
    run, approve, _ = office.ask()
    assert "payloads" in move(office, run, approval().replace("{ok: true}", "{ok: false}")).reason
    new = approval(timeout="2h").replace("approval", "sign_off").replace("Approve the refund", "Sign off")
    assert move(office, run, new, approval="sign_off").outcome == "moved"
    assert ">Sign off</button>" in office.http.get(approve).text
    assert office.http.post(approve).status_code == 200
    assert run.outputs() == {"status": "received", "link": "approve", "event": {"order": "o-1", "ok": True}}
