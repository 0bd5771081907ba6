"""Durable, typed workflows on Celery and Redis."""
