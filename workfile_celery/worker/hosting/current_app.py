"""Which Celery app is current while an action runs, and so where its `.delay()` goes."""

import functools
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from celery import Celery, _state

from workfile_celery.project import Project
from workfile_celery.project.importing import reporting_failure
from workfile_celery.project.team_app import as_current


class _NoApp(Celery):  # type: ignore[misc]
    """Stands in when the team's app is not known, so that a task is refused and not sent astray."""

    def producer_or_acquire(self, *_: object, **__: object) -> NoReturn:
        names = sorted(app.main or "unnamed" for app in _team_apps())
        found = f"several Celery apps ({', '.join(names)})" if names else "no Celery app"
        advice = 'Name yours in workfile.toml, as in celery_app = "saas.celery:app".'
        raise RuntimeError(f"The task was not sent, because this worker has loaded {found}. {advice}")

    connection_for_write = connection_for_read = send_task = producer_or_acquire


class CurrentApp:
    """The app that `celery_app` names, or else the only one that the project's code has made."""

    def __init__(self, project: Project) -> None:
        self.app = project.celery_app() or _only_team_app()
        if self.app is not None:
            # As its own worker does: a task that is sent by name has its queue only once it is registered.
            subject = f"The tasks of the Celery app {self.app.main}"
            with as_current(self.app), reporting_failure(subject, project.root):
                self.app.loader.import_default_modules()

    def entered(self) -> AbstractContextManager[None]:
        return as_current(self._as_default())

    def make_current(self) -> None:
        self._as_default().set_current()

    def _as_default(self) -> Any:
        # An action may import the app itself, when it is first called.
        self.app = self.app or _only_team_app()
        app = self.app or self._stand_in
        # The default is what other threads see: the event loop's, and those that an action starts.
        app.set_default()
        return app

    @functools.cached_property
    def _stand_in(self) -> Celery:
        return _NoApp("workfile", set_as_current=False, fixups=[])


def _team_apps() -> list[Any]:
    """Ours, Celery's fallback, and an app that only talks to another service do not ask to be current."""
    return [app for ref in _state._get_active_apps().data.copy() if (app := ref()) and app.set_as_current]


def _only_team_app() -> Any:
    apps = _team_apps()
    return apps[0] if len(apps) == 1 else None
