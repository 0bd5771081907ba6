"""Reading a Celery app's beat entries, as its own beat would when it starts."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Final

from celery import signals
from celery.backends.base import DisabledBackend
from celery.schedules import crontab, maybe_schedule
from celery.utils.dispatch import signal

from workfile_celery.project.importing import reporting_failure
from workfile_celery.project.team_app import as_current, load_app, uses_django

_KEYS: Final = {"task", "schedule", "args", "kwargs", "options", "relative"}
_IDLE_KEYS: Final = {"name", "description", "last_run_at", "total_run_count"}
_CLEANUP: Final = "celery.backend_cleanup"
# A chord is not among them: its task of that name does run it.
_CANVASES: Final = ("celery.chain", "celery.group")
_OWN_SCHEDULERS: Final = ("celery.beat.PersistentScheduler", "celery.beat.Scheduler")


class CannotCarry(Exception):
    """Its text says why an entry has no faithful counterpart."""


@dataclass(frozen=True)
class Entry:
    name: str
    task: str
    schedule: Any
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]


@dataclass(frozen=True)
class Left:
    """An entry, or a place that may hold entries, that stays with Celery's beat."""

    what: str
    reason: str


@dataclass
class Reading:
    app: Any
    entries: list[Entry] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_app(name: str, root: Path) -> Reading:
    with _failed_handlers() as failures:
        app = load_app(name, root)
        with as_current(app), reporting_failure(f"The Celery app {name}", root, "cannot be loaded"):
            # In the beat's own order, which decides whose handlers add entries: settings, modules, tasks.
            scheduler = app.conf.beat_scheduler
            app.loader.import_default_modules()
            app.finalize()
            written = {**_implicit_entries(app), **(app.conf.beat_schedule or {})}
    reading = Reading(app, left=[*_elsewhere(scheduler)])
    for failure in failures:
        reason = f"It failed, so any entries that it would have added are missing. {failure.getMessage()}"
        reading.left.append(Left("a signal handler of the app", reason))
    if signals.beat_init.receivers:
        reading.notes.append(
            "The app has a beat_init handler, which was not run. Check that it adds no entry."
        )
    if app.conf.beat_cron_starting_deadline is not None:
        reading.notes.append(
            "beat_cron_starting_deadline has no counterpart: after an outage of any length, the latest "
            "occurrence runs. Give a schedule `catch_up: none` to run none."
        )
    for key, given in written.items():
        try:
            reading.entries.append(_entry(app, str(key), given))
        except CannotCarry as reason:
            reading.left.append(Left(str(key), str(reason)))
    if unknown := sorted({entry.task for entry in reading.entries} - app.tasks.keys()):
        reading.notes.append(
            f"The app has no task named {', '.join(unknown)}. Check that a worker of another app has."
        )
    return reading


@contextmanager
def _failed_handlers() -> Iterator[list[logging.LogRecord]]:
    """Celery only logs what a handler raises, on a logger that Django's settings may turn off."""
    heard, own = BufferingHandler(capacity=1_000_000), signal.logger
    signal.logger = logging.Logger(own.name, logging.ERROR)
    signal.logger.addHandler(heard)
    try:
        yield heard.buffer
    finally:
        signal.logger = own


def _implicit_entries(app: Any) -> dict[str, Any]:
    """Without the beat's own entry, results in a backend that cannot expire them would stay for good."""
    if (
        not app.conf.result_expires
        or isinstance(app.backend, DisabledBackend)
        or app.backend.supports_autoexpire
    ):
        return {}
    return {_CLEANUP: {"task": _CLEANUP, "schedule": crontab(0, 4), "options": {"expires": 12 * 3600}}}


def _elsewhere(scheduler: Any) -> Iterator[Left]:
    """The scheduler is often named only on the beat's command line, so an installed one counts too."""
    if not isinstance(scheduler, str):
        scheduler = f"{scheduler.__module__}.{scheduler.__name__}"
    uses_database = "django" in scheduler
    if uses_django():
        from django.apps import apps

        uses_database |= apps.is_installed("django_celery_beat")
    if uses_database:
        reason = (
            "Its rows are not read. Look through Periodic tasks in Django's admin for any that are not here."
        )
        yield Left("django-celery-beat's database", reason)
    elif scheduler.replace(":", ".") not in _OWN_SCHEDULERS:
        yield Left(f"the scheduler {scheduler}", "Entries that it keeps outside beat_schedule are not read.")


def _entry(app: Any, name: str, given: Any) -> Entry:
    if not isinstance(given, Mapping) or not isinstance(given.get("task"), str) or not given["task"]:
        raise CannotCarry("It names no task.")
    if given["task"] in _CANVASES:
        raise CannotCarry("It is a canvas, which Celery's beat cannot send either. Write its tasks as steps.")
    if unknown := sorted(map(str, given.keys() - _KEYS - _IDLE_KEYS)):
        raise CannotCarry(f"It has {', '.join(unknown)}, which only another scheduler than Celery's reads.")
    try:
        return Entry(
            name,
            given["task"],
            maybe_schedule(given.get("schedule"), given.get("relative", False), app),
            list(given.get("args") or ()),
            dict(given.get("kwargs") or {}),
            dict(given.get("options") or {}),
        )
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise CannotCarry(f"Celery's beat could not use it either: {error}.") from None
