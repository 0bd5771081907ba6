"""A task that the shop had before it had workflows. Its own Celery worker still runs it."""

from celery import shared_task
from django.core.mail import send_mail

from shop.models import Order


@shared_task
def send_receipt(order_id, total):
    order = Order.objects.get(id=order_id)
    text = f"You paid {total:.2f} for {order.quantity} x {order.product_id}."
    send_mail("Your receipt", text, "shop@example.com", [order.email])
