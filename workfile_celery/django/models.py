from django.db import models

from workfile_celery.outbox.table import LONGEST_NAME, TABLE_NAME


class OutboxRow(models.Model):
    """A call that is still to be sent, or was refused. `workfile_celery.outbox.Row` explains the columns."""

    position = models.BigAutoField(primary_key=True)
    id = models.CharField(max_length=36, unique=True)
    batch = models.CharField(max_length=32)
    format = models.SmallIntegerField()
    kind = models.CharField(max_length=16)
    name = models.CharField(max_length=LONGEST_NAME)
    created_at = models.DateTimeField()
    data = models.BinaryField()
    sealed = models.BinaryField()
    state = models.CharField(max_length=16)
    code = models.CharField(max_length=64)
    message = models.TextField()

    class Meta:
        db_table = TABLE_NAME
        default_permissions = ()
        indexes = [models.Index(fields=["state", "position"], name=f"{TABLE_NAME}_state")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.state})"
