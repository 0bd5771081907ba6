"""A process's link to one deployment: a Redis and its fleet, or the project's embedded stack."""

import dataclasses
import functools
import getpass
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, Self, TypeVar

from workfile_celery.project import Project, load_project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store.deployments import Deployment
from workfile_celery.store.store import Store, Work

if TYPE_CHECKING:
    from workfile_celery.embedded import Attachment

T = TypeVar("T")

PATIENCE_S: Final = 1.0


class Session:
    """Nothing is started or connected until it is first needed. A forked process makes links of its own."""

    def __init__(self, settings: Settings | None = None, project: Project | None = None) -> None:
        self._given = settings or Settings.from_environment()
        self.project = project or load_project()
        self._lock = threading.RLock()
        self._stack: Attachment | None = None
        self._has_asked_for_fleet = False
        self._settings: Settings | None = None
        self._runtime: Runtime | None = None
        self._pid = os.getpid()
        self._inherited: list[object] = []
        # By name, as they were when a run of each was last started.
        self.deployments: dict[str, Deployment] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_embedded(self) -> bool:
        return self._given.redis_url is None

    @property
    def settings(self) -> Settings:
        """Always with a Redis URL."""
        self._leave_parents()
        if not self.is_embedded:
            return self._given
        return self._settings or self._with_stack(self._attach_once)

    def _attach_once(self) -> Settings:
        with self._lock:
            self._settings = self._settings or self._attach()
            return self._settings

    def _attach(self) -> Settings:
        self._given.check_may_embed()
        from workfile_celery.embedded import attach

        self._stack = attach(self.project.root, fleet=False)
        return dataclasses.replace(
            self._given,
            redis_url=self._stack.redis_url,
            secret_key=self._stack.secret_key,
            archive_url=self._stack.archive_url,
            blob_url=self._stack.blob_url,
        )

    @property
    def runtime(self) -> Runtime:
        settings = self.settings
        with self._lock:
            self._runtime = self._runtime or self._new_runtime(settings)
            return self._runtime

    @property
    def store(self) -> Store:
        return self.runtime.store

    def new_store(self, *, patience_s: float) -> Store:
        return Store.of(self.settings, patience_s=patience_s)

    def check_redis(self, work: Work = "any") -> None:
        """Raise unless Redis takes a write, and is fit for such work. It may just be starting."""
        store = self.new_store(patience_s=3.0)
        try:
            store.check_fit(work)
        finally:
            store.close()

    def need_fleet(self) -> None:
        """Call it before waiting on a run: the embedded stack starts its worker and beat only then."""
        _ = self.settings
        if stack := self._stack:
            self._with_stack(lambda: self._ask_for_fleet(stack))

    def _ask_for_fleet(self, stack: "Attachment") -> None:
        # Asking restarts what has been given up on, which must not happen before that has been reported.
        if not (self._has_asked_for_fleet and stack.problem()):
            stack.need_fleet()
            self._has_asked_for_fleet = True

    def fleet_problem(self) -> str | None:
        self._leave_parents()
        if problem := self._stack and self._with_stack(self._stack.problem):
            self._has_asked_for_fleet = False
        return problem or None

    def close(self) -> None:
        self._leave_parents()
        with self._lock:
            runtime, stack = self._runtime, self._stack
            self._settings = self._runtime = self._stack = None
        if runtime:
            runtime.store.close()
        if stack:
            self._with_stack(stack.close)

    def _new_runtime(self, settings: Settings) -> Runtime:
        return Runtime(self.new_store(patience_s=PATIENCE_S), settings.lease_ms, self.project.retention)

    def _with_stack(self, call: Callable[[], T]) -> T:
        """Make a call that waits on the embedded stack's supervisor."""
        return call()

    def _leave_parents(self) -> None:
        """After a fork, stop using the parent's sockets, and the locks that its other threads may hold."""
        if self._pid != os.getpid():
            # Collecting an asyncio connection here would take it off the parent's event loop too.
            self._inherited += [self._runtime, self._stack]
            self._lock, self._has_asked_for_fleet = threading.RLock(), False
            self._settings = self._runtime = self._stack = None
            self._pid = os.getpid()


def settings_for(redis_url: str | None) -> Settings:
    """Return the environment's settings, with this URL if there is one."""
    settings = Settings.from_environment()
    return dataclasses.replace(settings, redis_url=redis_url) if redis_url else settings


@functools.cache
def operator() -> str | None:
    """Who the journal says asked for something."""
    try:
        return getpass.getuser().encode(errors="replace").decode()
    except (KeyError, OSError):
        return None
