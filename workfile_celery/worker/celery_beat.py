"""Our beat as the scheduler of `celery beat` and `worker --beat`."""

import logging
import os
import threading
from contextlib import ExitStack
from typing import Any, Final

from billiard import current_process
from celery import Celery, beat, signals
from celery.platforms import EX_FAILURE
from celery.worker import state

from workfile_celery.errors import WorkfileError
from workfile_celery.project import Project
from workfile_celery.project.settings import Settings
from workfile_celery.worker.beat import open_beat

_WATCH_S: Final = 1.0
_log: Final = logging.getLogger("workfile.beat")


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """It has no entries and no file: what is due is in Redis."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._opened = ExitStack()
        self._worker_pid = None if current_process().name == "MainProcess" else os.getppid()
        super().__init__(*arguments, **options)

    def setup_schedule(self) -> None:
        try:
            self._beat = self._opened.enter_context(self.app.conf.workfile_open_beat(self._worker_pid))
        except WorkfileError as refusal:
            raise SystemExit(f"error[{refusal.code}]: {refusal.message}") from None

    def tick(self, *_: object, **__: object) -> float:
        if self._worker_pid not in (None, os.getppid()):
            # Its worker was killed, and the one that a supervisor starts brings a beat of its own.
            raise SystemExit
        return float(self._beat.turn())

    def close(self) -> None:
        self._opened.close()


def install(app: Celery, project: Project, settings: Settings) -> None:
    app.conf.beat_scheduler = f"{__name__}:{Scheduler.__name__}"
    # A worker waits for a Redis that is away, so the beat inside one must too.
    app.conf.workfile_open_beat = lambda worker: open_beat(project, settings, check_first=worker is None)
    stopping = threading.Event()

    def check_scheduler(sender: Any, **_: Any) -> None:
        if sender.app is app and not isinstance(sender.scheduler, Scheduler):
            raise SystemExit(
                "error[usage]: With another --scheduler, this beat would fire no workflow. "
                "Leave the option out, and run that scheduler with your own app."
            )

    def watch_beat(sender: Any, **_: Any) -> None:
        if sender.app is app and (process := sender.controller.beat):
            threading.Thread(target=_stop_worker_after, args=(process, stopping), daemon=True).start()

    signals.beat_init.connect(check_scheduler, weak=False)
    signals.worker_ready.connect(watch_beat, weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)


def _stop_worker_after(beat_process: Any, stopping: threading.Event) -> None:
    """Celery would carry on without its beat. Ending the worker has its supervisor start both again."""
    while beat_process.is_alive() and not stopping.wait(_WATCH_S):
        pass
    # A signal to all of the worker's processes may reach the beat first.
    if not stopping.wait(_WATCH_S):
        _log.error("The worker's beat has ended, so the worker finishes its attempts and stops too.")
        state.should_stop = EX_FAILURE
