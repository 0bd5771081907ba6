import asyncio
import threading
from contextlib import suppress
from decimal import Decimal

from asgiref.sync import sync_to_async
from celery import chord, group, shared_task
from django.core.mail import send_mail
from django.db import IntegrityError, transaction

from store.models import Order
from workfile_celery import AsyncClient
from workfile_celery import django as workflows
from workfile_celery.sdk import Connector, Context

store = Connector("store", version="1.0.0")


@shared_task(name="close")
def close(id, state):
    Order.objects.filter(id=id).update(state=state)


store.task(close)


@store.action(effect="read")
def total(ctx: Context, id: int) -> Decimal:
    return Order.objects.get(id=id).price * 3


@store.action()
def charge(ctx: Context, amount: Decimal) -> str:
    raise SystemExit("A test charged a card.")


@store.action()
def ask(ctx: Context, url: str) -> None:
    send_mail("Approve?", url, None, ["boss@example.com"])


@store.action(effect="read")
async def count(ctx: Context) -> list[int]:
    await Order.objects.acreate(sku=f"async {ctx.step}")
    await ctx.asave_checkpoint(1)
    await AsyncClient().emit("order.placed")
    return [
        await Order.objects.acount(),
        await asyncio.to_thread(Order.objects.count),
        await sync_to_async(threading.get_ident)(),
        id(asyncio.get_running_loop()),
    ]


@store.action()
def fan_out(ctx: Context) -> None:
    group(close.s(n, "group") for n in (1, 2)).delay()
    (close.s(3, "chain") | close.si(4, "chain")).delay()
    chord([close.s(5, "chord"), close.s(6, "chord")])(close.si(7, "chord"))


@store.action(idempotency="natural")
def add(ctx: Context, skus: list[str], how: str = "plain") -> None:
    """Each SKU that exists already is an IntegrityError."""
    if how == "plain":
        for sku in skus:
            Order.objects.create(sku=sku)
        return
    for sku in skus:
        with suppress(IntegrityError):
            if how == "forgiving":
                Order.objects.create(sku=sku)
                continue
            with transaction.atomic(savepoint=False):
                Order.objects.create(sku=f"with {sku}")
                transaction.on_commit(lambda sku=sku: close.delay(0, sku))
                workflows.emit("order.placed", sku)
                Order.objects.create(sku=sku)
