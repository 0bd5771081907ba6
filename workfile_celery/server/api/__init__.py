"""The routes under /api/v1."""

from fastapi import FastAPI

from workfile_celery.server.api import (
    authoring,
    bulk,
    cloud_events,
    dead_letters,
    drafts,
    erasing,
    events,
    files,
    journals,
    migrating,
    runs,
    suspending,
    workflows,
)


def mount(app: FastAPI) -> None:
    of_runs = (runs, suspending, migrating, journals, bulk, erasing, files)
    for part in (workflows, drafts, *of_runs, events, dead_letters, cloud_events, authoring):
        app.include_router(part.router, prefix="/api/v1")
