"""A process's link to one deployment: a Redis and its fleet, or the project's embedded stack."""

import dataclasses
import functools
import getpass
import threading
from typing import TYPE_CHECKING, Self

from workfile_celery.project import Project, load_project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store.store import Store, Work

if TYPE_CHECKING:
    from workfile_celery.embedded import Attachment


class Session:
    """Nothing is started or connected until it is first needed."""

    def __init__(self, settings: Settings | None = None, project: Project | None = None) -> None:
        self._given = settings or Settings.from_environment()
        self.project = project or load_project()
        self._lock = threading.RLock()
        self._stack: Attachment | None = None
        self._has_asked_for_fleet = False
        self._settings: Settings | None = None
        self._runtime: Runtime | None = None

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
        with self._lock:
            self._settings = self._settings or self._attach()
            return self._settings

    def _attach(self) -> Settings:
        if not self.is_embedded:
            return self._given
        self._given.check_may_embed()
        from workfile_celery.embedded import attach

        self._stack = attach(self.project.root, fleet=False)
        return dataclasses.replace(
            self._given, redis_url=self._stack.redis_url, secret_key=self._stack.secret_key
        )

    @property
    def runtime(self) -> Runtime:
        with self._lock:
            if self._runtime is None:
                store = self.new_store(patience_s=1.0)
                self._runtime = Runtime(store, self.settings.lease_ms, self.project.retention)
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
        # Asking restarts what has been given up on, which must not happen before that has been reported.
        if self._stack and not (self._has_asked_for_fleet and self._stack.problem()):
            self._stack.need_fleet()
            self._has_asked_for_fleet = True

    def fleet_problem(self) -> str | None:
        if problem := self._stack and self._stack.problem():
            self._has_asked_for_fleet = False
        return problem or None

    def close(self) -> None:
        with self._lock:
            if self._runtime:
                self._runtime.store.close()
            if self._stack:
                self._stack.close()
            self._settings = self._runtime = self._stack = None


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
