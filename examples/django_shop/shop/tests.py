"""The views and the workflows together, with no Redis and no worker."""

import re
from decimal import Decimal

import pytest

from shop.models import Order

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def real_actions(workfile):
    workfile.real("shop.*")


def place(client, quantity):
    return client.post("/orders/", {"email": "ada@example.com", "product": "mug", "quantity": quantity})


@pytest.fixture
def disputed(client, workfile):
    order = place(client, 3).json()["id"]
    workfile.advance()
    client.post(f"/orders/{order}/refund/")
    workfile.advance()
    return Order.objects.get(id=order)


def test_an_order_is_charged_to_the_cent(client, workfile, mailoutbox):
    place(client, 3)
    [started] = workfile.started
    assert started.id == Order.objects.get().run_id
    workfile.advance()
    assert started.run.result() == {"total": Decimal("59.70")}
    assert Order.objects.get().balance() == Decimal("59.70")
    assert mailoutbox[0].body == "You paid 59.70 for 3 x mug."


def test_an_order_that_is_rolled_back_starts_nothing(client, workfile):
    assert place(client, 101).status_code == 409
    assert not workfile.started
    assert not Order.objects.exists()


@pytest.mark.parametrize(
    ("choice", "status", "balance"), [("Approve", "refunded", "0"), ("Reject", "final", "59.70")]
)
def test_the_manager_decides_on_a_refund(disputed, workfile, mailoutbox, choice, status, balance):
    workfile.follow(re.search(rf"{choice}: (\S+)", mailoutbox[-1].body)[1])
    workfile.advance()
    disputed.refresh_from_db()
    assert (disputed.status, disputed.balance()) == (status, Decimal(balance))


def test_a_refund_that_nobody_approves_lapses(disputed, workfile):
    workfile.advance("2d")
    disputed.refresh_from_db()
    assert disputed.status == "final"
