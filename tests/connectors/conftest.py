import pytest

from tests.connectors.server import Server
from tests.sdk.support import call, context
from workfile_celery.sdk.connector import declarations_of
from workfile_connectors.http import auth, http, wire


@pytest.fixture
def server():
    with Server() as server:
        yield server
    # A later server may get the same port.
    wire._transport(None, False).close()
    auth._tokens.clear()


@pytest.fixture
def other_server():
    with Server() as server:
        yield server


@pytest.fixture
def send(server):
    """Calls an http action, by default at the server's URL, on a connection with the given fields."""
    declared = declarations_of(http)

    def send(action="get", url=server.url, connection=None, attempt=1, **arguments):
        ctx = context(connection=declared.connection.load(connection or {}), attempt=attempt)
        return call(declared.actions[action], ctx, url=url, **arguments)

    return send
