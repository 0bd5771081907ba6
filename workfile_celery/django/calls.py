"""`start`, `trigger` and `emit`, as rows in the caller's transaction.

Every `manage.py` command imports this, so the client is imported only when a call is made.
"""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING, Any, Final, overload
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from workfile_celery.client.transactions import is_in_test, is_in_transaction
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox import process

if TYPE_CHECKING:
    from workfile_celery.client.deferred import Call, Key

# The batch of each connection's open transaction. After a rollback the next one takes it over.
_batches: Final[WeakKeyDictionary[BaseDatabaseWrapper, str]] = WeakKeyDictionary()


@overload
def start(workflow: str, inputs: Any = None, *, dry_run: bool = False, using: str | None = None) -> str: ...


@overload
def start(
    workflow: str,
    inputs: Any = None,
    *,
    idempotency_key: Key,
    dry_run: bool = False,
    using: str | None = None,
) -> str | None: ...


def start(
    workflow: str,
    inputs: Any = None,
    *,
    idempotency_key: Key = None,
    dry_run: bool = False,
    using: str | None = None,
) -> str | None:
    """Start a deployed workflow when the transaction commits, and return the id that its run will have.

    With an `idempotency_key` it returns None, since the key may lead to an earlier run.
    """
    from workfile_celery.client import deferred

    row = _write(deferred.start(workflow, inputs, idempotency_key, dry_run), using)
    return row if idempotency_key is None else None


def trigger(
    workflow: str, payload: Any, *, id: Key = None, entry: str | None = None, using: str | None = None
) -> None:
    """Deliver an event to a deployed workflow when the transaction commits."""
    from workfile_celery.client import deferred

    _write(deferred.trigger(workflow, payload, id, entry), using)


def emit(
    event: str,
    payload: Any = None,
    *,
    id: Key = None,
    run: Key = None,
    using: str | None = None,
) -> None:
    """Publish an event, or address it to one run, when the transaction commits."""
    from workfile_celery.client import deferred

    _write(deferred.emit(event, payload, id, run), using)


def _write(call: Call, using: str | None) -> str:
    if not apps.is_installed("workfile_celery.django"):
        raise ImproperlyConfigured('Add "workfile_celery.django" to INSTALLED_APPS, and run migrate.')
    # Models cannot be imported while Django is still importing this package as an app.
    from workfile_celery.django.table import DjangoTable
    from workfile_celery.outbox.redirect import unchecked_row

    connection = connections[using or _default_alias()]
    table, sender = DjangoTable(connection.alias), process.sender()
    batch = _batches.setdefault(connection, uuid.uuid4().hex)
    if sender is process.relay and is_in_test(connection):
        row = unchecked_row(call, batch)
    else:
        row = sender.checked_row(call, batch, table)
    table.insert(row)
    process.register(table)

    def send() -> None:
        # The rows are read back, for Django also calls this after some rollbacks that it does not know of.
        if _batches.pop(connection, None):
            process.sender().after_commit(table)

    # Django has no hook for a manual commit, whose rows are left to the sweep.
    if connection.in_atomic_block or connection.get_autocommit():
        connection.on_commit(send)
    return row.id


def _default_alias() -> str:
    """Return the default database. Raises if the caller's transaction is on another one only."""
    open_ = [each.alias for each in connections.all(initialized_only=True) if is_in_transaction(each)]
    if open_ and DEFAULT_DB_ALIAS not in open_:
        raise WorkfileError(
            "client.in_transaction",
            f"The open transaction is on the database {open_[0]}, and not on the default one. "
            f'Pass using="{open_[0]}" to go with it, or using="{DEFAULT_DB_ALIAS}" not to.',
        )
    return DEFAULT_DB_ALIAS
