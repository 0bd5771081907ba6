from django.apps import AppConfig

from workfile_celery.outbox import process


class WorkfileConfig(AppConfig):
    name = "workfile_celery.django"
    label = "workfile"

    def ready(self) -> None:
        from workfile_celery.django.table import DjangoTable, aliases

        for alias in aliases():
            process.register(DjangoTable(alias))
