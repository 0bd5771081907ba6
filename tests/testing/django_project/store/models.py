from django.db import models


class Order(models.Model):
    sku = models.CharField(max_length=20, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, default="19.90")
    state = models.CharField(max_length=20, default="new")
