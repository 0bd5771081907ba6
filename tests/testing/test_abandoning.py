"""A client abandons an attempt in the same way on a real fleet and on one in memory."""

import contextlib

import pytest

from tests.client.support import client_of
from tests.support.deployment import Started
from tests.support.waiting import wait_until
from workfile_celery import WorkfileError
from workfile_celery.testing import Tester

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["blocking", "one loop"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_an_abandoned_write_is_held_until_it_is_resolved(shared, namespace, kind, in_memory):
    path = shared.write("steps: [pay: {bank.pay: {what: hung, gate: open}}]", namespace)
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(client_of(shared, kind))
        tester = stack.enter_context(Tester(shared.root)) if in_memory else None
        client.deploy(path)
        if tester:
            tester.mock({"pay": {"hangs": True}}, workflow=namespace)
        run = client.start(namespace)
        if tester:
            tester.advance("1s")
        else:
            Started(shared, run.id, namespace).reaches("hung")
        with pytest.raises(WorkfileError) as refusal:
            run.abandon("pay", attempt=2)
        assert refusal.value.code == "run.not_running"
        run.abandon("pay")
        assert "abandoned" in wait_until(run.holds)[0].message
        run.resolve("pay", value={"id": "p1"})
        assert run.result(30) == {}
