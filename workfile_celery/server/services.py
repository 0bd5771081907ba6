"""What the routes of one server share."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from starlette.requests import HTTPConnection

from workfile_celery.client.session import Session
from workfile_celery.errors import WorkfileError
from workfile_celery.server.keys import Key
from workfile_celery.server.options import Options
from workfile_celery.server.rates import RateLimiter

_MOST_LINGERING: Final = 100


class Services:
    def __init__(self, session: Session, options: Options) -> None:
        self.session = session
        self.options = options
        # A server checks every request against the limits, so it does not start with a default for one.
        limits = session.project.stated_limits()
        self.body_bytes = options.body_bytes or 2 * limits.value_bytes
        self.key_rates = RateLimiter(options.key_rate)
        self.hook_rates = RateLimiter(options.hook_rate)
        # Set when the server begins to stop. A stream must then end, or it would hold the server up.
        self.stopping = threading.Event()
        self._lingering = Counter[str]()

    @contextmanager
    def lingering(self, key: Key, *, counted: bool = True) -> Iterator[None]:
        """Around a request that stays open, which the rate limit does not bound. On the event loop only."""
        if counted and self._lingering[key.id] >= _MOST_LINGERING:
            message = f"A key may have {_MOST_LINGERING} streams and waits open at once."
            raise WorkfileError("request.rate_limited", message)
        self._lingering[key.id] += counted
        try:
            yield
        finally:
            self._lingering[key.id] -= counted


def services_of(request: HTTPConnection) -> Services:
    """It works in a mounted application too."""
    services: Services = request.scope["workfile.services"]
    return services
