from django.db import migrations


def stock_the_shelf(apps, schema_editor):
    apps.get_model("shop", "Product").objects.create(sku="mug", price="19.90", stock=100)


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.RunPython(stock_the_shelf, migrations.RunPython.noop)]
