"""A Django team's tests. test_django.py runs them, with WORKFILE_REDIS_URL set to a Redis that it watches."""

import threading
import urllib.request
from decimal import Decimal

import pytest
from django.core import mail
from django.db import transaction
from django.test import TestCase
from store.models import Order

from workfile_celery import Client, WorkfileError
from workfile_celery import django as workflows

LOOPS = {}


@pytest.fixture
def shop(workfile):
    workfile.real("store.*")
    workfile.mock({"charge": lambda amount: f"ch_{amount:.2f}"})
    return workfile


def play(workfile, tmp_path, step):
    (tmp_path / "flow.yaml").write_text(f"steps: [it: {step}]\noutputs: {{it: '{{{{ it }}}}'}}")
    return workfile.run(tmp_path / "flow.yaml", real="store.*")


def skus():
    return sorted(Order.objects.values_list("sku", flat=True))


@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_an_order_from_its_view_to_its_end(request, client, shop, database):
    request.getfixturevalue(database)
    reply = client.post("/place/tea")
    [started] = shop.started
    assert (started.id, started.inputs) == (reply.content.decode(), {"id": Order.objects.get().id})
    shop.advance("1d")
    assert shop.result(started).calls("charge") == [{"amount": Decimal("59.70")}]
    shop.follow(mail.outbox[0].body)
    assert started.run.result() == {"total": Decimal("59.70")}
    assert Order.objects.get().state == "received"


def test_a_rollback_starts_nothing(client, db, workfile):
    client.post("/place/regret")
    assert workfile.started == []


def test_a_start_is_not_seen_before_its_transaction_ends(db, workfile):
    with transaction.atomic():
        workflows.start("order", {"id": 1})
        assert workfile.started == []
    assert len(workfile.started) == 1


def test_captured_callbacks_start_nothing_twice(client, db, workfile, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        client.post("/place/tea")
        assert len(workfile.started) == 1
    assert len(workfile.started) == 1


def test_mistakes_are_refused_as_for_real(db, workfile):
    with pytest.raises(WorkfileError, match=r"inputs\.id"):
        workflows.start("order", {"id": "one"})
    with pytest.raises(WorkfileError, match="Did you mean"):
        workflows.trigger("audti", None)
    with transaction.atomic(), pytest.raises(WorkfileError, match="inside a transaction"):
        workfile.client.start("order", {"id": 1})


def test_an_event_from_the_outbox_reaches_a_wait(client, db, shop):
    run = client.post("/place/tea").content.decode()
    workflows.emit("order.approved", run=run)
    shop.advance()
    assert Order.objects.get().state == "received"


def test_an_async_view_waits_for_actions_that_use_the_orm(client, db, shop):
    order = Order.objects.create(sku="tea")
    assert client.get(f"/total/{order.id}").content == b"59.70"
    assert Order.objects.get().state == "timed_out"


def test_a_live_servers_calls_are_caught(live_server, workfile):
    for path in ("/place/tea", "/tell"):
        urllib.request.urlopen(live_server.url + path).close()
    assert [each.workflow for each in workfile.started] == ["order", "audit"]


@pytest.mark.parametrize("again", [1, 2])
def test_an_async_action_queries_in_the_tests_transaction(db, workfile, tmp_path, again):
    Order.objects.create(sku="tea")
    *counts, thread, loop = play(workfile, tmp_path, "{store.count: {}}").outputs["it"]
    assert (counts, thread, LOOPS.setdefault("first", loop)) == ([2, 2], threading.get_ident(), loop)
    assert (skus(), len(workfile.started)) == (["async it", "tea"], 1)


def test_a_failed_query_leaves_earlier_writes_and_a_usable_transaction(db, workfile, tmp_path):
    result = play(workfile, tmp_path, "{store.add: {skus: [a, b, a, c]}, retry: {attempts: 2}}")
    assert [type(error).__name__ for error in result.exceptions] == ["IntegrityError"] * 2
    assert skus() == ["a", "b"]


def test_an_action_goes_on_after_a_failed_query(db, workfile, tmp_path, django_assert_num_queries):
    with django_assert_num_queries(3):
        assert play(workfile, tmp_path, "{store.add: {skus: [a, a, b], how: forgiving}}").exceptions == []
    assert skus() == ["a", "b"]


def test_an_actions_own_transactions_commit_or_roll_back(db, workfile, tmp_path):
    Order.objects.create(sku="b")
    result = play(workfile, tmp_path, "{store.add: {skus: [a, b, c], how: atomic}}")
    assert (result.exceptions, skus()) == ([], ["a", "b", "c", "with a", "with c"])
    assert [task.args for task in result.tasks] == [(0, "a"), (0, "c")]
    assert [each.payload for each in workfile.started] == ["a", "c"]


def test_an_actions_canvas_reaches_no_broker_or_backend(workfile, tmp_path):
    result = play(workfile, tmp_path, "{store.fan_out: {}}")
    assert (result.exceptions, [task.args[0] for task in result.tasks]) == ([], [1, 2, 3, 5, 6])


def test_a_view_without_the_fixture_or_a_database(client):
    assert client.get("/tell").status_code == 200
    assert [run.workflow for run in Client().runs()] == ["audit"]


@pytest.mark.django_db(transaction=True)
def test_a_commit_without_the_fixture():
    with transaction.atomic():
        run = workflows.start("order", {"id": 1})
    assert Client().run(run).status() == "running"


class TestAsync(TestCase):
    @pytest.fixture(autouse=True)
    def _shop(self, shop):
        self.shop = shop

    async def test_an_async_test_needs_no_other_methods(self):
        await self.async_client.post("/place/tea")
        [started] = self.shop.started
        self.shop.advance("3d")
        assert started.run.result() == {"total": Decimal("59.70")}
        assert (await Order.objects.aget()).state == "timed_out"


class TestInUnittestStyle(TestCase):
    @classmethod
    def setUpTestData(cls):
        Client().emit("order.placed")

    def test_a_view(self):
        self.client.post("/place/tea")
        assert [run.workflow for run in Client().runs(workflow="order")] == ["order"]
