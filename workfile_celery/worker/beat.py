"""A beat with all that runs beside it, for `workfile beat` and for Celery's own commands."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from workfile_celery import archive
from workfile_celery.archive.mover import moving_ended_runs
from workfile_celery.project import Project
from workfile_celery.project.settings import Settings
from workfile_celery.store.store import Store
from workfile_celery.telemetry import tracing
from workfile_triggers.beat import Beat


@contextmanager
def open_beat(project: Project, settings: Settings, *, check_first: bool = True) -> Iterator[Beat]:
    """Yield a beat that has yet to run. With `check_first`, raise unless Redis is there and fit."""
    if check_first:
        with closing(Store.of(settings, patience_s=3.0)) as checked:
            checked.check_fit("carries_on")
    with (
        closing(Store.of(settings, patience_s=1.0)) as patient,
        closing(Store.of(settings, patience_s=0)) as store,
        tracing.exporting_ended_runs(patient),
        moving_ended_runs(settings),
    ):
        archive.attach(patient)
        logging.getLogger("workfile.beat").info("The beat is running on Redis at %s.", store.address)
        yield Beat(store, settings.lease_ms, project.stated_retention)
