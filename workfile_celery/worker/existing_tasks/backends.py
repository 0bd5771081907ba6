"""Whether an existing task's app is set up to give its result. Nothing here connects to anything."""

import inspect
from datetime import timedelta
from typing import Any, Final

import celery
from celery.app.backends import by_url
from celery.backends.base import Backend, DisabledBackend
from celery.backends.cache import CacheBackend
from celery.backends.redis import RedisBackend
from celery.backends.rpc import RPCBackend

from workfile_celery.sdk.tasks import ExistingTask
from workfile_celery.worker.existing_tasks.task_apps import describe

# Earlier workers take no notice of a message that asks for the result of a task with `ignore_result`.
_HEEDS_THE_MESSAGE: Final = (5, 6, 3)


def problem(existing: ExistingTask) -> str | None:
    """Say why the task cannot be sent, or its result not be had, and what to do about it."""
    if existing.app.conf.task_always_eager:
        return f"The Celery app of {existing.name} has task_always_eager set, so it sends no task."
    return result_problem(existing)


def result_problem(existing: ExistingTask) -> str | None:
    """Say why the result of an awaited task cannot be had, and what to do about it."""
    if not existing.waits:
        return None
    advice = "Set its result_backend to one such as Redis or a database, here and on its workers"
    try:
        kind, is_in_memory = _backend_kind(existing)
    except Exception as error:
        fault = f"has a result backend that cannot be set up ({describe(error)})"
    else:
        if issubclass(kind, DisabledBackend):
            fault = "has no result backend"
        elif issubclass(kind, RPCBackend) or is_in_memory:
            fault = "has a result backend that only one process can read"
        elif not issubclass(kind, RedisBackend) and _keeps_no_result(existing):
            fault = f"has task_ignore_result set, so Celery {celery.__version__} would keep no result"
            advice = "Give the task ignore_result=False, or annotate it with `-> None`"
        else:
            return None
    return f"The Celery app of {existing.name} {fault}. {advice}, or declare the task with wait=False."


def _backend_kind(existing: ExistingTask) -> tuple[type, bool]:
    """Return the backend's class, and whether it is a cache in memory. Making one may open a database."""
    for name in ("backend", "_backend"):
        if isinstance(own := inspect.getattr_static(existing.task, name, None), Backend):
            return type(own), getattr(own, "backend", None) == "memory"
    app = existing.app
    kind, url = by_url(app.backend_cls or app.conf.result_backend, app.loader)
    return kind, issubclass(kind, CacheBackend) and (url or app.conf.cache_backend or "").startswith("memory")


def _keeps_no_result(existing: ExistingTask) -> bool:
    """Whether its workers would drop a result that is needed, if they have the Celery that is here."""
    ignores = existing.app.conf.task_ignore_result and getattr(existing.task, "ignore_result", False)
    return bool(ignores and not existing.returns_nothing and celery.VERSION[:3] < _HEEDS_THE_MESSAGE)


def backend_of(existing: ExistingTask) -> Any:
    return existing.app.backend if existing.task is None else existing.task.backend


def results_kept_ms(existing: ExistingTask) -> int | None:
    kept = existing.app.conf.result_expires
    seconds = kept.total_seconds() if isinstance(kept, timedelta) else float(kept or 0)
    return int(seconds * 1000) or None
