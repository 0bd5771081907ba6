"""Start workflows with a SQLAlchemy transaction: once if it commits, and never if it rolls back."""

from workfile_celery.sqlalchemy.outboxes import AsyncOutbox, Outbox

__all__ = ["AsyncOutbox", "Outbox"]
