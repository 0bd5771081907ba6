from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.CharField(max_length=36, unique=True)),
                ("batch", models.CharField(max_length=32)),
                ("format", models.SmallIntegerField()),
                ("kind", models.CharField(max_length=16)),
                ("name", models.CharField(max_length=200)),
                ("created_at", models.DateTimeField()),
                ("data", models.BinaryField()),
                ("sealed", models.BinaryField()),
                ("state", models.CharField(max_length=16)),
                ("code", models.CharField(max_length=64)),
                ("message", models.TextField()),
            ],
            options={
                "db_table": "workfile_outbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["state", "position"], name="workfile_outbox_state")],
            },
        ),
    ]
