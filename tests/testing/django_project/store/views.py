from contextlib import suppress

from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from store.models import Order
from workfile_celery import AsyncClient, Client
from workfile_celery import django as workflows

client, async_client = Client(), AsyncClient()


@transaction.atomic
def place(request, sku):
    order = Order.objects.create(sku=sku)
    run = workflows.start("order", {"id": order.id})
    with suppress(ZeroDivisionError), transaction.atomic():
        workflows.start("order", {"id": -1})
        workflows.trigger("audit", "undone")
        raise ZeroDivisionError
    if sku == "regret":
        transaction.set_rollback(True)
    return HttpResponse(run)


def tell(request):
    client.emit("order.placed", "direct")
    return HttpResponse()


async def total(request, id):
    run = await async_client.start("order", {"id": id})
    return HttpResponse((await run.result())["total"])


urlpatterns = [path("place/<sku>", place), path("tell", tell), path("total/<int:id>", total)]
