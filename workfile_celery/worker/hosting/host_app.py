"""The team's code in a worker: loaded once, made safe to fork, and entered for each action or poll."""

import inspect
import logging
import os
from collections.abc import Callable
from typing import Any, Final, TypeVar

from celery import signals
from celery.concurrency import get_implementation

from workfile_celery.errors import WorkfileError
from workfile_celery.project import Project
from workfile_celery.project.importing import CODE
from workfile_celery.project.own_loggers import enable_own_loggers
from workfile_celery.project.team_app import BACKGROUND_STARTERS, as_current, set_up_django, uses_django
from workfile_celery.sdk import Context
from workfile_celery.worker.hosting import inherited
from workfile_celery.worker.hosting.current_app import CurrentApp

Result = TypeVar("Result")

_NO_CHILDREN: Final = "daemonic processes are not allowed to have children"
_USE_ANOTHER_POOL: Final = (
    "A prefork worker's processes cannot use multiprocessing. Give the action a queue, and serve that "
    "with `workfile worker --pool threads` or `--pool solo`."
)
# Greenlets share one thread, and Django refuses every query on a thread whose event loop is running.
_NO_LOOP: Final = (
    "With Django, a gevent or eventlet worker cannot run async actions. Use --pool prefork or --pool threads."
)
_log: Final = logging.getLogger("workfile.worker")


class HostApp:
    """Making one imports the project. Raises `WorkfileError` if that fails."""

    def __init__(self, project: Project) -> None:
        before = {connection.inode for connection in inherited.open_connections()}
        project.load_connectors()
        with as_current(project.celery_app()):
            set_up_django(project.root)
        self._current = CurrentApp(project)
        self._opened = [each for each in inherited.open_connections() if each.inode not in before]
        self._unshared: list[inherited.Connection] = []
        self._sole_use: inherited.FirstClaim | None = None
        self._hooks = {connector.name: connector.hooks for connector in project.connectors()}
        self._forks = self._is_green = False
        self._started_in: int | None = None
        self._django_fixup: object = None

    def stay_current(self, own_app: Any) -> None:
        """Make the team's app current wherever Celery would make the worker's own app so.

        The team's signal handlers run in this worker too, and their tasks must not go to its queues.
        """
        own_app.set_current = own_app.set_default = self._current.make_current

    def before_pool(self, worker: Any) -> None:
        # Connected last, so that it follows a handler of the team's. Alone, it would stop Celery's set-up.
        if signals.setup_logging.receivers:
            signals.setup_logging.connect(lambda **_: enable_own_loggers(), weak=False)
        if uses_django():
            from workfile_celery.worker.hosting.django_connections import look_after

            self._django_fixup = look_after(self._current.app or worker.app, worker)
        pool = get_implementation(worker.pool_cls)
        self._forks, self._is_green = issubclass(pool, get_implementation("prefork")), pool.is_green
        if self._forks:
            self._unshared = inherited.settle(self._opened)
            if worker.concurrency == 1 and not worker.options.get("autoscale"):
                self._sole_use = inherited.FirstClaim()

    def when_ready(self) -> None:
        if not self._sole_use:
            inherited.warn_of(self._unshared)
        if not self._forks:
            _start_background()

    def in_pool_process(self) -> None:
        if not self._forks:
            return
        # Celery has just made the worker's own app the default, without calling its `set_default`.
        self._current.make_current()
        if not self._sole_use:
            inherited.sever(self._unshared)
        elif not self._sole_use.take():
            # The process before this one may have died with a reply unread, which this one would get.
            inherited.sever(self._unshared)
            inherited.warn_of(self._unshared)
        _start_background()

    def prepare(self, connector: str, function: Callable[..., object]) -> None:
        """Run all start hooks once in this process. Raise unless the function can now run here."""
        if self._is_green and self._django_fixup and inspect.iscoroutinefunction(function):
            raise WorkfileError("unsupported.feature", _NO_LOOP)
        if self._started_in != os.getpid():
            for other in self._hooks.keys() - {connector}:
                self._start(other)
            self._started_in = os.getpid()
        if error := self._start(connector):
            # Only the type, because nothing has told us which parts of its text are secret.
            message = f"The start hook of {connector} raised {type(error).__name__}. See the worker's log."
            raise WorkfileError(CODE, message)

    def _start(self, connector: str) -> BaseException | None:
        hooks = self._hooks[connector]
        if hooks.has_started():
            return None
        try:
            with self._current.entered():
                hooks.start()
        except (Exception, SystemExit) as error:
            _log.error("The start hook of %s raised an exception.", connector, exc_info=error)
            return error
        return None

    def call(self, connector: str, ctx: Context, call: Callable[[], Result]) -> Result:
        """Return what `call` returns, with the team's app current and inside the connector's hooks."""
        try:
            with self._current.entered():
                return self._hooks[connector].around(ctx, call)
        except AssertionError as error:
            if str(error) == _NO_CHILDREN:
                raise RuntimeError(_USE_ANOTHER_POOL) from error
            raise


def _start_background() -> None:
    for start in BACKGROUND_STARTERS:
        start()
