"""The application: every part of the server is mounted here."""

from importlib.metadata import version

from fastapi import FastAPI

from workfile_celery.client.session import Session
from workfile_celery.server import api, dashboard, errors, hooks, links, monitoring
from workfile_celery.server.envelope import Envelope
from workfile_celery.server.notifications import app as notavia
from workfile_celery.server.options import Options
from workfile_celery.server.services import Services


def create_app(session: Session, options: Options | None = None) -> FastAPI:
    services = Services(session, options or Options())
    app = FastAPI(
        title="Workfile",
        version=version("workfile-celery"),
        # Those pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=errors.ERROR_RESPONSES,
        # FastAPI's own spans and logs hold queries and rejected values, which may be secrets.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services = services
    app.add_middleware(Envelope, services=services)
    errors.install(app)
    _mount(app, services)
    return app


def _mount(app: FastAPI, services: Services) -> None:
    """In the order that routes are tried, so the dashboard comes last."""
    api.mount(app)
    app.include_router(hooks.router)
    app.include_router(links.router)
    app.include_router(monitoring.router)
    notavia.mount(app, services)
    dashboard.mount(app)
