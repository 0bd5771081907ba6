"""Whether the caller is inside a transaction of Django's, whose commit a call to Redis would not wait for."""

import sys
from typing import Any

from workfile_celery.errors import WorkfileError


def refuse_in_transaction(method: str) -> None:
    """Raise if this thread has a Django transaction open, other than the one around a test."""
    # A program that has not imported Django's database layer has no such transaction.
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is None or not sys.modules["django.conf"].settings.configured:
        return
    for connection in connections.all(initialized_only=True):
        if is_in_transaction(connection):
            raise WorkfileError(
                "client.in_transaction",
                f"Client.{method} was called inside a transaction on the database {connection.alias}, and "
                f"would take effect before the commit, or despite a rollback. Call workfile_celery.django."
                f"{method} instead, or make the client with ignore_transactions=True if that is intended.",
            )


def is_in_test(connection: Any) -> bool:
    """Return whether Django's `TestCase`, or pytest-django, holds a transaction that it will roll back."""
    return any(map(_wraps_a_test, connection.atomic_blocks))


def is_in_transaction(connection: Any) -> bool:
    """Return whether a transaction is open, other than the one around a test."""
    if connection.in_atomic_block:
        return not all(map(_wraps_a_test, connection.atomic_blocks))
    return connection.connection is not None and not connection.autocommit


def _wraps_a_test(block: Any) -> bool:
    # Django's own `atomic(durable=True)` tells the two apart by this attribute.
    return bool(block._from_testcase)
