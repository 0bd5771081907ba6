"""What the workflows can do. Each action uses the ORM as a task would."""

from decimal import Decimal
from typing import TypedDict
from uuid import UUID

from django.core.mail import send_mail
from django.db import transaction

from shop import tasks
from shop.models import Order, Payment
from workfile_celery.sdk import Connector, Context, Retry

shop = Connector("shop", version="1.0.0")
# Long enough for the database to restart.
PATIENTLY = Retry(attempts=10, backoff="exponential", initial="500ms", max="30s")


class Line(TypedDict):
    price: Decimal
    quantity: int


class RefundRequest(TypedDict):
    order: UUID
    amount: Decimal


@shop.action(effect="read", retry=PATIENTLY)
def read_order(ctx: Context, order: UUID) -> Line:
    found = Order.objects.select_related("product").get(id=order)
    return {"price": found.product.price, "quantity": found.quantity}


@shop.action(idempotency="keyed", idempotency_input="key", retry=PATIENTLY)
def book(ctx: Context, order: UUID, amount: Decimal, status: str, key: str) -> None:
    """Record a payment once for each key, and give the order its new status."""
    with transaction.atomic():
        _, is_new = Payment.objects.get_or_create(key=key, defaults={"order_id": order, "amount": amount})
        if is_new:
            Order.objects.filter(id=order).update(status=status)


@shop.action(idempotency="natural", retry=PATIENTLY)
def end_dispute(ctx: Context, order: UUID) -> None:
    Order.objects.filter(id=order, status="disputed").update(status="final")


@shop.action()
def ask_manager(ctx: Context, question: str, approve: str, reject: str) -> None:
    text = f"{question}\n\nApprove: {approve}\nReject: {reject}"
    send_mail("A refund needs your approval", text, "shop@example.com", ["manager@example.com"])


shop.task(tasks.send_receipt, effect="write")
shop.event("refund_requested", payload=RefundRequest, binding="request")
