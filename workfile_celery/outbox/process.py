"""The outboxes that this process knows, and its one relay."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from workfile_celery.outbox.redirect import Destination, Redirect
from workfile_celery.outbox.relay import WORKER_REST_S, Relay
from workfile_celery.outbox.table import Table
from workfile_celery.project.team_app import BACKGROUND_STARTERS

tables: Final[dict[str, Table]] = {}
relay = Relay(tables)
_redirects: Final[list[Redirect]] = []


def register(table: Table) -> None:
    """Include the table in this process's sweeps. A worker sweeps from its start."""
    tables[table.name] = table
    if keep_sweeping not in BACKGROUND_STARTERS:
        BACKGROUND_STARTERS.append(keep_sweeping)


def sender() -> Relay | Redirect:
    return _redirects[-1] if _redirects else relay


def sweep() -> int:
    """Send what has been left in every outbox that this process knows, and return how many rows that was."""
    return sender().sweep()


def keep_sweeping() -> None:
    """Sweep now, and every few seconds from now on, in a thread."""
    relay.keep_sweeping(WORKER_REST_S)
    relay.wake()


@contextmanager
def redirected(destination: Destination) -> Iterator[Callable[[], object]]:
    """Give the calls to `destination` in place of Redis. Yields a function that sends those written so far.

    That function is for a test inside a transaction, which never commits.
    """
    _redirects.append(redirect := Redirect(destination))
    try:
        yield redirect.sweep
    finally:
        _redirects.remove(redirect)


def _begin_anew() -> None:
    """A child has its parent's locks as they stood, and none of its threads."""
    global relay
    relay.abandon()
    relay = Relay(tables)


os.register_at_fork(after_in_child=_begin_anew)
