"""The team's own Celery app and Django project, which connectors are imported into."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from workfile_celery.errors import WorkfileError

# A worker calls each once in every process that runs attempts, when that is up. An outbox adds its sweep.
BACKGROUND_STARTERS: Final[list[Callable[[], None]]] = []


def load_app(name: str, root: Path) -> Any:
    """Return the Celery app that `celery -A name` would find, with Django set up if the app uses it."""
    from celery import Celery
    from celery.app.utils import find_app

    from workfile_celery.project.importing import CODE, make_importable, reporting_failure

    make_importable(root)
    with reporting_failure(f"The Celery app {name}", root):
        app = find_app(name)
    if not isinstance(app, Celery):
        raise WorkfileError(CODE, f"{name} is a {type(app).__name__}, and not a Celery app.")
    # The app's module is where most projects give DJANGO_SETTINGS_MODULE its default.
    with as_current(app):
        set_up_django(root)
    return app


def set_up_django(root: Path) -> None:
    """Set Django up if DJANGO_SETTINGS_MODULE is set, unless the process has done so or is doing so."""
    # Here, because every manage.py command imports this module, and needs none of the SDK.
    from workfile_celery.project.importing import make_importable, reporting_failure
    from workfile_celery.project.settings import django_settings_module

    if not (module := django_settings_module()):
        return
    make_importable(root)
    with reporting_failure(f"Django, with DJANGO_SETTINGS_MODULE={module},", root, "cannot be set up"):
        import django
        from django.apps import apps

        if not apps.loading:
            django.setup()


def uses_django() -> bool:
    """Whether Django has been set up in this process, by anyone."""
    registry = sys.modules.get("django.apps")
    return registry is not None and bool(registry.apps.ready)


@contextmanager
def as_current(app: Any) -> Iterator[None]:
    """Make `app` this thread's current Celery app, which shared tasks and signatures are sent through."""
    if app is None:
        yield
        return
    from celery import _state

    # Reading `current_app` instead would make a default app, which Django's fixup then fails to replace.
    before = _state._tls.current_app
    app.set_current()
    try:
        yield
    finally:
        _state._set_current_app(before or app)
