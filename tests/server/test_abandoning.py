"""Abandoning an attempt over HTTP."""

import pytest

from tests.server.support import deploy, ok, refused, settled, start
from tests.support.deployment import Started

pytestmark = pytest.mark.slow


def test_an_operator_abandons_an_attempt_and_is_on_record(server, api, name):
    deploy(api, name, "steps: [pay: {bank.pay: {what: hung, gate: open}}]")
    run, ann = start(api, name), server.api("operator", name="ann")
    Started(server.deployment, run, name).reaches("hung")
    refused(ann.post(f"/runs/{run}/abandon", json={"path": "pay", "attempt": 2}), 409, "run.not_running")
    ok(ann.post(f"/runs/{run}/abandon", json={"path": "pay"}), 202)
    [hold] = settled(api, run)["held"]
    assert f"abandoned by {ann.key.by}" in hold["message"]
