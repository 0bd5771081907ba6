"""A program that commits a start, a trigger and an event, and is killed at a chosen point of sending them."""

import itertools
import os
import signal
import sys

from tests.outbox.apps import KINDS
from workfile_celery.client.deferred import Fleet
from workfile_celery.outbox import relay

kind, url, when, number = sys.argv[1:]
app, send, count = KINDS[kind](url), Fleet.send, itertools.count(1)
relay.PATIENCE_S = relay.SENDING_S = 30


def send_and_die(*arguments):
    is_fatal = next(count) == int(number)
    if not (is_fatal and when == "before"):
        send(*arguments)
    if is_fatal:
        os.kill(os.getpid(), signal.SIGKILL)


Fleet.send = send_and_die
with app.transaction():
    app.start("order", {"n": 1})
    app.trigger("triggered", {"n": 2})
    app.emit("placed", {"n": 3})
