"""Calling a connector as a worker does."""

import json
import socket
from datetime import timedelta

import pytest

from tests.sdk.support import NOW, call, context
from workfile_celery.plan.conform import conformer
from workfile_celery.plan.values import reveal
from workfile_celery.sdk import ActionError
from workfile_celery.sdk.connector import declarations_of


class Connected:
    """A connector on a connection with the given fields. Its attributes are the actions."""

    def __init__(self, connector, **fields):
        self.declared, self.clock = declarations_of(connector), NOW
        shape = self.declared.connection
        self.connection = shape.load(reveal(conformer(shape.type)(fields)))
        self.ctx = context(connection=self.connection, now=lambda: self.clock)

    def __getattr__(self, action):
        return lambda **arguments: call(self.declared.actions[action], self.ctx, **arguments)

    def pass_time(self, **span):
        self.clock += timedelta(**span)

    def poller(self, name, **config):
        return Poller(self.declared.polls[name], self.ctx, config)


class Poller:
    def __init__(self, poll, ctx, config):
        self.poll, self.ctx, self.cursor = poll, ctx, None
        self.config = conformer(poll.manifest.config)(config)

    def __call__(self):
        self.items, cursor = self.poll.call(self.ctx, self.config, self.cursor)
        self.cursor = json.loads(json.dumps(cursor))
        # The SDK's own memory of ids is short, and must not hide a repeat.
        self.cursor["seen"] = []
        return [conformer(self.poll.manifest.payload)(item.payload) for item in self.items]


def failure(action, **arguments):
    with pytest.raises(ActionError) as caught:
        action(**arguments)
    return caught.value


def objections(connector, operation, **literals):
    return dict(declarations_of(connector).inputs[operation].objections(literals))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
