"""What the routes of one server share."""

import threading

from starlette.requests import HTTPConnection

from workfile_celery.client.session import Session
from workfile_celery.server.options import Options
from workfile_celery.server.rates import RateLimiter


class Services:
    def __init__(self, session: Session, options: Options) -> None:
        self.session = session
        self.options = options
        self.body_bytes = options.body_bytes or 2 * session.project.limits.value_bytes
        self.key_rates = RateLimiter(options.key_rate)
        self.hook_rates = RateLimiter(options.hook_rate)
        # Set when the server begins to stop. A stream must then end, or it would hold the server up.
        self.stopping = threading.Event()


def services_of(request: HTTPConnection) -> Services:
    """It works in a mounted application too."""
    services: Services = request.scope["workfile.services"]
    return services
