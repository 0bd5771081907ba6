import logging
from datetime import UTC, datetime

from workfile_celery.plan.conform import conformer
from workfile_celery.plan.values import reveal
from workfile_celery.sdk import Connector, Context
from workfile_celery.sdk.connector import declarations_of

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


def context(**given):
    usual = {
        "run_id": "r1",
        "workflow": "orders",
        "step": "a",
        "attempt": 1,
        "connection": None,
        "log": logging.getLogger("tests.action"),
        "emit": lambda name, payload: None,
        "now": lambda: NOW,
    }
    return Context(**usual | given)


def bind(function, **options):
    connector = Connector("shop", version="1.0.0")
    connector.action(**options)(function)
    (action,) = declarations_of(connector).actions.values()
    return action


def call(action, ctx=None, **arguments):
    """As a worker does: both ends are checked against the manifest."""
    conformed = reveal(conformer(action.manifest.input)(arguments))
    return reveal(conformer(action.manifest.output)(action.call(ctx or context(), conformed)))
