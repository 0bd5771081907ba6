"""Calls that take effect if, and only if, a database transaction commits.

A call is written as a row, in the caller's transaction. After the commit, and every few seconds in case of a
crash, a process sends the rows that it finds, oldest first, and deletes them.

Nothing is locked or claimed. Redis notes a row in the script that carries it out, so a second sending does
nothing; and a sender takes a row only once those before it are in Redis, so any number keep the order.

`workfile_celery.django` and `workfile_celery.sqlalchemy` each supply a `Table`, and the moment of the commit.
"""

from workfile_celery.outbox.process import keep_sweeping, redirected, sweep
from workfile_celery.outbox.table import Row

__all__ = ["Row", "keep_sweeping", "redirected", "sweep"]
