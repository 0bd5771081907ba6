"""The outbox in one of Django's databases."""

from collections.abc import Callable
from dataclasses import replace

from django.conf import settings
from django.db import DatabaseError, connections, router
from django.db.models import QuerySet
from django.utils import timezone

from workfile_celery.client.transactions import is_in_transaction
from workfile_celery.django.models import OutboxRow
from workfile_celery.outbox.table import TABLE_NAME, Row, State, Table


def aliases() -> list[str]:
    """Return the databases that the routers give the table to, without those declared to be replicas."""
    return [
        alias
        for alias, database in connections.settings.items()
        if database["ENGINE"] != "django.db.backends.dummy"
        and not database["TEST"]["MIRROR"]
        and router.allow_migrate_model(alias, OutboxRow)
    ]


class DjangoTable(Table):
    how_to_list = "python manage.py workfile_outbox"

    def __init__(self, alias: str) -> None:
        self.name = alias

    def insert(self, row: Row) -> None:
        if not settings.USE_TZ:
            row = replace(row, created_at=timezone.now())
        self._all().create(**vars(row))

    def ready(self, limit: int) -> list[Row]:
        held_up = self._all().filter(state="delayed").values("batch")
        return _first(self._all().filter(state="new").exclude(batch__in=held_up), limit)

    def rows(self, state: State | None, after: int, limit: int) -> list[Row]:
        later = self._all().filter(position__gt=after)
        return _first(later.filter(state=state) if state else later, limit)

    def find(self, id: str) -> Row | None:
        return next(iter(_first(self._all().filter(id=id), 1)), None)

    def update(self, row: Row, state: State, code: str, message: str) -> None:
        self._all().filter(pk=row.position, id=row.id).update(state=state, code=code, message=message)

    def reseal(self, row: Row, sealed: bytes) -> None:
        self._all().filter(pk=row.position, id=row.id).update(sealed=sealed)

    def delete(self, row: Row) -> None:
        self._all().filter(pk=row.position, id=row.id).delete()

    def apart(self, work: Callable[[Table], int]) -> int:
        connection = connections[self.name]
        try:
            # A database may be configured for manual transactions.
            connection.set_autocommit(True)
            try:
                return work(self)
            except DatabaseError:
                # Nobody may have meant to migrate this database, and then nothing was written to it.
                if TABLE_NAME in connection.introspection.table_names():
                    raise
                return 0
        finally:
            connection.close()

    def is_settled(self) -> bool:
        connection = connections[self.name]
        return not (connection.needs_rollback or is_in_transaction(connection))

    def _all(self) -> QuerySet[OutboxRow]:
        return OutboxRow.objects.using(self.name)


def _first(query: QuerySet[OutboxRow], limit: int) -> list[Row]:
    rows = [Row(**columns) for columns in query.order_by("position").values()[:limit]]
    return (
        rows if settings.USE_TZ else [replace(r, created_at=timezone.make_aware(r.created_at)) for r in rows]
    )
