"""Suspending runs, cancelling them without undos, moving them, and completing a workflow, over HTTP."""

import pytest

from tests.server.support import WAITS, deploy, ok, reaches, refused, settled, start

pytestmark = pytest.mark.slow
PAYS = """
steps:
  - pay: {bank.pay: {what: pay}, undo: [back: {bank.pay: {what: back}}]}
  - nap: {wf.wait: {for: 1d}}
"""


def test_an_operator_suspends_and_resumes_and_is_on_record(server, api, name):
    deploy(api, name, WAITS)
    run, ann = start(api, name), server.api("operator", name=f"ann-{name}")
    refused(server.api("viewer").post(f"/runs/{run}/suspend"), 403, "auth.role")
    view = ok(ann.post(f"/runs/{run}/suspend"), 202)
    assert (view["status"], view["suspended_by"]) == ("suspended", ann.key.by)
    [change] = ok(ann.post("/bulk/suspend", json={"workflow": name, "apply": True}))["items"]
    assert change["result"] == "skipped"
    ok(ann.post("/bulk/resume", json={"workflow": name, "apply": True}))
    assert reaches(api, run, "waiting")["suspended"] is False
    assert ok(ann.post(f"/runs/{run}/cancel"), 202)["left_standing"] is None
    settled(api, run)
    refused(ann.post(f"/runs/{run}/resume"), 409, "run.ended")


def test_cancelling_without_undos_lists_the_writes(api, name):
    deploy(api, name, PAYS)
    one, other = (reaches(api, start(api, name), "waiting")["id"] for _ in range(2))
    left = ok(api.post(f"/runs/{one}/cancel", json={"undo": False}), 202)["left_standing"]
    assert left == [{"path": "pay", "action": "bank.pay", "state": "made", "run": one}]
    [change] = ok(api.post("/bulk/cancel", json={"workflow": name, "undo": False, "apply": True}))["items"]
    assert (change["id"], change["steps"]) == (other, ["pay"])
    assert [step["path"] for step in settled(api, other)["steps"]] == ["pay", "nap"]


def test_only_an_admin_completes_a_workflow_or_calls_that_off(server, api, name):
    deploy(api, name, WAITS)
    start(api, name)
    ann = server.api("operator")
    refused(ann.post(f"/workflows/{name}/complete"), 403, "auth.role")
    assert ok(api.post(f"/workflows/{name}/complete"))["state"] == "completing"
    refused(api.post(f"/workflows/{name}/runs", json={}), 409, "workflow.completing")
    refused(ann.post(f"/workflows/{name}/resume"), 403, "auth.role")
    assert ok(api.post(f"/workflows/{name}/resume"))["state"] == "active"


def test_runs_are_moved_one_at_a_time_or_by_a_selection(server, api, name):
    deploy(api, name, PAYS)
    one, other = (reaches(api, start(api, name), "waiting")["id"] for _ in range(2))
    older = deploy(api, name, PAYS.replace("- pay:", "- charge:"))["older_runs"]
    assert older == {"count": 2, "is_exact": True, "checked": 2, "movable": 0}
    ann, renaming = server.api("operator"), {"rename": {"pay": "charge"}}
    assert ok(ann.post(f"/runs/{one}/migrate", json={"preview": True}))["step"] == "pay"
    refused(ann.post(f"/runs/{one}/migrate", json={}), 409, "run.unmovable")
    assert "--" not in refused(ann.post(f"/runs/{one}/migrate", json={"rename": {"a": "b"}}), 422, "usage")
    assert ok(ann.post(f"/runs/{one}/migrate", json=renaming))["verdict"] == "moved"
    groups = ok(ann.post("/bulk/migrate", json={"workflow": name, "apply": True, **renaming}))["groups"]
    assert {group["verdict"]: group["runs"] for group in groups} == {"current": [one], "moved": [other]}
    [moved] = ok(api.get(f"/runs/{other}"))["moves"]
    assert (moved["version"], moved["by"]) == (2, ann.key.by)
    assert ok(api.post(f"/workflows/{name}/rollback", json={}))["older_runs"]["count"] == 2
