"""The Celery app of the project in the working directory, for `celery -A workfile_celery`."""

import atexit

from celery import Celery

from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.worker.app import create_app


def project_app() -> Celery:
    try:
        session = Session()
        app = create_app(session.project, session.settings)
    except WorkfileError as refusal:
        raise SystemExit(f"error[{refusal.code}]: {refusal.message}") from None
    # Registering it also keeps the session, and so an embedded Redis, alive.
    atexit.register(session.close)
    return app
