"""Durable, typed workflows on Celery and Redis."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workfile_celery.client.async_client import AsyncClient, AsyncRun
    from workfile_celery.client.bulk import Change
    from workfile_celery.client.client import Client
    from workfile_celery.client.erasing.reports import ErasedRun, Erasure, ErasureRecord, LeftRun
    from workfile_celery.client.handle import Run, RunFailed
    from workfile_celery.client.migrating import Migration, Move, MoveGroup
    from workfile_celery.client.reports import (
        Delivery,
        ErrorInfo,
        ProgressInfo,
        Retry,
        RunInfo,
        RunPage,
        StepInfo,
    )
    from workfile_celery.client.retries import NeedsForce, RepeatedWrite
    from workfile_celery.client.standing import StandingWrite
    from workfile_celery.errors import WorkfileError
    from workfile_celery.plan.files import File
    from workfile_celery.runtime.views import Hold

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "Change",
    "Client",
    "Delivery",
    "ErasedRun",
    "Erasure",
    "ErasureRecord",
    "ErrorInfo",
    "File",
    "Hold",
    "LeftRun",
    "Migration",
    "Move",
    "MoveGroup",
    "NeedsForce",
    "ProgressInfo",
    "RepeatedWrite",
    "Retry",
    "Run",
    "RunFailed",
    "RunInfo",
    "RunPage",
    "StandingWrite",
    "StepInfo",
    "WorkfileError",
]

_HOMES = {
    **dict.fromkeys(("AsyncClient", "AsyncRun"), "client.async_client"),
    "Change": "client.bulk",
    "Client": "client.client",
    **dict.fromkeys(("Migration", "Move", "MoveGroup"), "client.migrating"),
    "StandingWrite": "client.standing",
    **dict.fromkeys(("ErasedRun", "Erasure", "ErasureRecord", "LeftRun"), "client.erasing.reports"),
    **dict.fromkeys(("Run", "RunFailed"), "client.handle"),
    **dict.fromkeys(
        ("Delivery", "ErrorInfo", "ProgressInfo", "Retry", "RunInfo", "RunPage", "StepInfo"), "client.reports"
    ),
    **dict.fromkeys(("NeedsForce", "RepeatedWrite"), "client.retries"),
    "WorkfileError": "errors",
    "File": "plan.files",
    "Hold": "runtime.views",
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
