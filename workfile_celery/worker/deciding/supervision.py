"""Starting the deciding process with its worker, again if it dies, and stopping it when the worker drains."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Final

import msgspec
from celery import Celery, signals
from celery.utils.nodenames import node_format
from celery.worker import state
from kombu.entity import Exchange, Queue

from workfile_celery.project import Project
from workfile_celery.project.settings import Settings
from workfile_celery.store.messages import CONTROL_QUEUE, POLLS_QUEUE
from workfile_celery.worker.deciding.process import GRACE_S, Orders

_COMMAND: Final = (sys.executable, "-P", "-m", "workfile_celery.worker.deciding")
_WATCH_S: Final = 0.2
_LONGEST_PAUSE_S: Final = 10.0
_log: Final = logging.getLogger("workfile.worker")


def install(app: Celery, project: Project, settings: Settings) -> None:
    """Give a worker that serves the control queue a deciding process, and its pool the queue of polls."""

    def set_up(instance: Any, **_: Any) -> None:
        if instance.app is not app or CONTROL_QUEUE not in app.amqp.queues.consume_from:
            return
        app.amqp.queues.select_add(Queue(POLLS_QUEUE, Exchange(POLLS_QUEUE), POLLS_QUEUE))  # type: ignore[no-untyped-call]
        log_file = instance.logfile and node_format(instance.logfile, instance.hostname)
        supervisor = _Supervisor(Orders(os.getpid(), settings, project.retention), log_file)
        signals.worker_ready.connect(supervisor.start, weak=False)
        signals.worker_shutdown.connect(supervisor.finish, weak=False)

    signals.celeryd_after_setup.connect(set_up, weak=False)


class _Supervisor:
    def __init__(self, orders: Orders, log_file: str | None) -> None:
        self._orders = msgspec.json.encode(orders)
        self._log_file = log_file
        self._process: subprocess.Popen[bytes] | None = None
        self._is_finished = False

    def start(self, **_: Any) -> None:
        # Here and not in the thread, which an action of a solo or green pool could keep from running.
        self._spawn()
        threading.Thread(target=self._keep_running, name="workfile-deciding", daemon=True).start()

    def finish(self, **_: Any) -> None:
        self._is_finished = True
        if process := self._process:
            process.terminate()
            try:
                process.wait(GRACE_S + 1)
            except subprocess.TimeoutExpired:
                process.kill()

    def _spawn(self) -> None:
        # The orders are in the pipe before anyone reads it, so no fork of the pool can keep it open.
        reader, writer = os.pipe()
        try:
            with ExitStack() as opened:
                opened.callback(os.close, reader)
                with os.fdopen(writer, "wb") as pipe:
                    pipe.write(self._orders)
                log = opened.enter_context(Path(self._log_file).open("ab")) if self._log_file else None
                self._process = subprocess.Popen(_COMMAND, stdin=reader, stderr=log)
        except OSError as error:
            _log.error("The worker's deciding process could not be started: %s", error)

    def _keep_running(self) -> None:
        pause_s = _WATCH_S
        while True:
            started_at = time.monotonic()
            while self._process and self._process.poll() is None and self._goes_on_after(_WATCH_S):
                pass
            is_soon = time.monotonic() - started_at < _LONGEST_PAUSE_S
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if is_soon else _WATCH_S
            # A signal to all of the worker's processes may reach that one first.
            if not self._goes_on_after(pause_s):
                break
            if self._process:
                code = self._process.returncode
                _log.error("The worker's deciding process ended with code %s, and is started again.", code)
            self._process = None
            self._spawn()
        if self._process:
            with suppress(OSError):
                self._process.terminate()

    def _goes_on_after(self, pause_s: float) -> bool:
        if not self._is_stopping():
            time.sleep(pause_s)
        return not self._is_stopping()

    def _is_stopping(self) -> bool:
        return self._is_finished or state.should_stop is not None or state.should_terminate is not None
