import uuid

from django.db import models


class Product(models.Model):
    sku = models.SlugField(primary_key=True)
    price = models.DecimalField(max_digits=10, decimal_places=2)
    stock = models.PositiveIntegerField()

    @classmethod
    def take(cls, sku, quantity):
        """Lower the stock, and return whether there was enough."""
        return cls.objects.filter(sku=sku, stock__gte=quantity).update(stock=models.F("stock") - quantity)


class Order(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField()
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()
    status = models.CharField(max_length=16, default="placed")
    run_id = models.CharField(max_length=36)

    def balance(self):
        return sum(payment.amount for payment in self.payments.all())


class Payment(models.Model):
    """A charge, or with a negative amount a refund."""

    key = models.CharField(max_length=100, unique=True)
    order = models.ForeignKey(Order, models.PROTECT, related_name="payments")
    amount = models.DecimalField(max_digits=12, decimal_places=2)
