"""Start workflows with a Django transaction: once if it commits, and never if it rolls back.

Add `workfile_celery.django` to `INSTALLED_APPS`, and migrate.
"""

from workfile_celery.django.calls import emit, start, trigger
from workfile_celery.outbox import sweep

__all__ = ["emit", "start", "sweep", "trigger"]
