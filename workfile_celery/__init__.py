"""Durable, typed workflows on Celery and Redis."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workfile_celery.client.client import Client
    from workfile_celery.client.handle import Run, RunFailed
    from workfile_celery.errors import WorkfileError

__all__ = ["Client", "Run", "RunFailed", "WorkfileError"]

_HOMES = {
    "Client": "client.client",
    "Run": "client.handle",
    "RunFailed": "client.handle",
    "WorkfileError": "errors",
}


def __getattr__(name: str) -> Any:
    # Lazily, so that `workfile validate` and the SDK never load Redis or Celery.
    from importlib import import_module

    if name == "app":
        globals()["app"] = import_module(f"{__name__}.client.celery_app").project_app()
        return globals()["app"]
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
