"""The outboxes that this process knows, and its one relay.

Django imports this for every command, so whatever loads the engine or redis-py is imported at its first use.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from workfile_celery.outbox.table import Table
from workfile_celery.project.team_app import BACKGROUND_STARTERS

if TYPE_CHECKING:
    from workfile_celery.outbox.redirect import Destination, Redirect
    from workfile_celery.outbox.relay import Relay

tables: Final[dict[str, Table]] = {}
relay: "Relay | None" = None
_making = threading.Lock()
_redirects: Final[list["Redirect"]] = []


def register(table: Table) -> None:
    """Include the table in this process's sweeps. A worker sweeps from its start."""
    tables[table.name] = table
    if keep_sweeping not in BACKGROUND_STARTERS:
        BACKGROUND_STARTERS.append(keep_sweeping)


def sender() -> "Relay | Redirect":
    from workfile_celery.client.operations import notice_django_tests

    notice_django_tests()
    return _redirects[-1] if _redirects else _relay()


def _relay() -> "Relay":
    from workfile_celery.outbox.relay import Relay

    global relay
    with _making:
        relay = relay or Relay(tables, is_paused=lambda: bool(_redirects))
        return relay


def sweep() -> int:
    """Send what has been left in every outbox that this process knows, and return how many rows that was."""
    return sender().sweep()


def keep_sweeping() -> None:
    """Sweep now, and every few seconds from now on, in a thread."""
    from workfile_celery.outbox.relay import WORKER_REST_S

    _relay().keep_sweeping(WORKER_REST_S)
    _relay().wake()


@contextmanager
def redirected(destination: "Destination") -> Iterator[Callable[[], object]]:
    """Give the calls to `destination` in place of Redis. Yields a function that sends those written so far.

    That function is for a test inside a transaction, which never commits.
    """
    from workfile_celery.outbox.redirect import Redirect

    _redirects.append(redirect := Redirect(destination))
    try:
        yield redirect.sweep
    finally:
        _redirects.remove(redirect)


def _begin_anew() -> None:
    """A child has its parent's locks as they stood, and none of its threads."""
    global relay, _making
    if relay:
        relay.abandon()
    relay, _making = None, threading.Lock()


os.register_at_fork(after_in_child=_begin_anew)
