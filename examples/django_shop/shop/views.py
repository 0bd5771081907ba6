from django import forms
from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from shop.models import Order, Product
from workfile_celery.django import emit, start


class OrderForm(forms.ModelForm):
    quantity = forms.IntegerField(min_value=1, max_value=1000)

    class Meta:
        model = Order
        fields = ["email", "product", "quantity"]


@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        order = form.save(commit=False)
        order.run_id = start("order", {"order": order.id})
        order.save()
        if not Product.take(order.product_id, order.quantity):
            transaction.set_rollback(True)  # The order is gone, and so is its run.
            return JsonResponse({"product": ["Out of stock."]}, status=409)
    return JsonResponse({"id": order.id}, status=201)


@require_GET
def show_order(request, id):
    order = get_object_or_404(Order, id=id)
    return JsonResponse({"status": order.status, "balance": f"{order.balance():.2f}", "run": order.run_id})


@require_POST
@transaction.atomic
def ask_for_refund(request, id):
    if not Order.objects.filter(id=id, status="paid").update(status="disputed"):
        return JsonResponse({"status": ["Only a paid order can be refunded."]}, status=409)
    emit("shop.refund_requested", {"order": id, "amount": Order.objects.get(id=id).balance()})
    return JsonResponse({"status": "disputed"}, status=202)
