"""Calling an action or an existing Celery task for real, in the test's own process."""
