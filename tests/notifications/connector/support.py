"""Notification workflows on a real Redis, with real SMTP and HTTP servers on loopback."""

import contextlib
import itertools
import json
from email import message_from_bytes, policy
from types import SimpleNamespace

import msgspec
from aiosmtpd.controller import Controller

from tests.support.deployment import Started
from tests.support.redis_server import free_port
from tests.triggers.support import ClockedDeployment
from workfile_celery.client import runs
from workfile_celery.engine.inputs import Event
from workfile_celery.notifications.data import NotificationData
from workfile_celery.notifications.model import Body, Category
from workfile_celery.runtime.starting import Request
from workfile_celery.store import messages, open_waits
from workfile_celery.worker import attempts

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
DONE = {"id": "done", "kind": "noop"}
ADA = {"external_user_id": "ada", "address": "ada@example.com"}


def document(*steps, **members):
    return {"key": "flow", "name": "Flow", "category": "news", "steps": list(steps), **members}


def send(id="tell", channel="in_app", **members):
    return {"id": id, "kind": "send", "channel": channel, "template_key": "note", "recipient": ADA, **members}


def digest(id="gather", **members):
    recipient = {"external_user_id": "{{ user }}"}
    given = {"template_key": "list", "recipient": recipient, "group_by": "user", **members}
    return send(id, **given) | {"kind": "digest"}


def delay(id="pause", **members):
    return {"id": id, "kind": "delay", **members}


def branch(condition, then, otherwise, id="test"):
    return {"id": id, "kind": "branch", "if": condition, "then": {"goto": then}, "else": {"goto": otherwise}}


def wait(on_event="done", on_timeout=None, id="listen", **members):
    step = {"id": id, "kind": "wait_for_event", "event": "paid", "on_event": {"goto": on_event}, **members}
    return step | ({"on_timeout": {"goto": on_timeout}} if on_timeout else {})


def cancel(id, reason=None):
    return {"id": id, "kind": "cancel", "reason": reason or id}


class Postbox(list):
    """The messages that a real SMTP server has accepted. `refusals` are its next replies instead."""

    def __enter__(self):
        self.refusals = []
        self._server = Controller(self, "127.0.0.1", free_port(), server_hostname="test", ready_timeout=60)
        self._server.start()
        self.port = self._server.port
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop(0)
        message = message_from_bytes(envelope.content, policy=policy.default)
        message.recipients = envelope.rcpt_tos
        self.append(message)
        return "250 OK"

    @property
    def config(self):
        return (
            f'[connections.mail]\nconnector = "email"\nhost = "127.0.0.1"\nport = {self.port}\n'
            'security = "none"\nsender = "news@example.com"\n'
        )


class Notifying:
    """For a `TriggerDeployment`: stored data, and the operations of a notification workflow."""

    _numbers = itertools.count()

    @property
    def data(self):
        return NotificationData(self.store)

    def furnish(self):
        self.data.categories.create(Category("news", "News"))
        text = Body(text="{{ text }}")
        email = Body("About {{ text }}", "<p>{{ text }}</p>", "{{ text }}")
        others = dict.fromkeys(("in_app", "sms", "slack", "teams", "discord"), text)
        self.data.templates.create("note", "Note", others | {"email": email})
        listing = Body("{{ count }} for {{ group }}", text="{{ items | map: 'n' | join: ' ' }}")
        self.data.templates.create("list", "List", {"in_app": listing, "email": listing})
        return self

    def write_json(self, body):
        path = self.root / f"flow{next(self._numbers)}.json"
        path.write_text(json.dumps(body))
        return path

    def activate(self, *steps, **members):
        return self.deploy(json.dumps(document(*steps, **members)), "notifications")

    def trigger(self, key="flow", **data):
        return Started(self, runs.start_deployed(self.session, key, Request(data)), key)

    def wake(self, data=None, name="paid", **target):
        return open_waits.offer(self.store, Event(name, data or {}), **(target or {"workflow": "flow"}))

    def inbox(self, user="ada"):
        """Oldest first, and within one millisecond by text."""
        found, cursor = [], None
        while True:
            page = self.data.inbox(user).feed(100, cursor)
            found += page.items
            if (cursor := page.next_cursor) is None:
                return sorted(found, key=lambda item: (item.created_ms, item.content.text or ""))

    def texts(self, user="ada"):
        return [notification.content.text for notification in self.inbox(user)]

    def digests(self, user="ada"):
        return [[int(n) for n in text.split()] for text in self.texts(user)]


class ClockedWorker(Notifying, ClockedDeployment):
    """A bench that also performs actions, with the worker's own code, under the clock that the test moves."""

    def __init__(self, root, redis_url):
        super().__init__(root, redis_url)
        # The beat measures its contact with Redis on the real clock, and would believe in no lost worker.
        self.beat._reap_until_ms = lambda: self.now_ms

    def work(self):
        worked = super().work()
        while ref := self.next_attempt():
            self.perform(ref)
            super().work()
            worked = True
        return worked

    def next_attempt(self):
        message = self.store.redis.rpop(self.store.keys("queue", messages.DEFAULT_QUEUE))
        return message and msgspec.convert(json.loads(json.loads(message)["body"])[1], messages.AttemptRef)

    def perform(self, ref):
        process = SimpleNamespace(
            runtime=self.session.runtime,
            project=self.session.project,
            name="bench",
            host=SimpleNamespace(prepare=lambda *_: None, call=lambda _connector, _ctx, call: call()),
            replicas=0,
            misses_replicas=False,
            leases=SimpleNamespace(keeping=contextlib.nullcontext),
            observer=SimpleNamespace(attempt=lambda ref, call: call()),
        )
        attempts.perform(process, ref)

    def play(self, *steps, **data):
        """Activate the steps, trigger a run, and do all that is due."""
        self.activate(*steps)
        return self.fire(**data)

    def fire(self, **data):
        run = self.trigger(**data)
        self.settle()
        return run

    def perform_workfile(self, text, **request):
        run = self.launch(text, **request)
        self.settle()
        return run


def path_of(run):
    """The ids of the steps that a run has entered, in order."""
    visits = dict.fromkeys(step.path.partition(".")[0] for step in run.view().steps)
    return [visit.partition("[")[0] for visit in visits]


class Crash(BaseException):
    """The worker dies here."""


def failure_of(run):
    view = run.ended()
    assert view.status == "failed", view.status
    return view.error["code"], view.error["message"]
