"""A run that a test moves by hand, one store call at a time."""

from tests.support.world import compile_plan
from workfile_celery.engine import inputs
from workfile_celery.engine.replay import replay
from workfile_celery.plan.limits import Limits
from workfile_celery.project.config import Retention
from workfile_celery.runtime import claims, decider, starting, views
from workfile_celery.runtime.clock import Clock
from workfile_celery.runtime.history import History
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.store import events
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.store import Store

LEASE_MS = 1_000


class Bench:
    """One run on a real Redis whose clock stands still, with no worker and no beat."""

    def __init__(self, url, namespace):
        clock = f"local now = tonumber(redis.call('GET', '{namespace}:clock')); local now_us = now * 1000"
        self.store = Store(url, namespace, overrides={"clock": clock})
        self._clock_key, self.now_ms = f"{namespace}:clock", 1_800_000_000_000
        self.runtime = Runtime(
            self.store, LEASE_MS, Retention(), Clock(self.store, lambda: self.now_ms / 1000)
        )
        self.wait(0)

    def wait(self, ms):
        self.now_ms += ms
        self.store.command("SET", self._clock_key, self.now_ms)

    def tick(self):
        self.store.script("tick", budget=100, reap_until_ms=self.now_ms)
        self.decide()

    def start(self, text, files=None):
        self.digest = starting.register(self.runtime, compile_plan(text, files))
        self.run = starting.start(self.runtime, self.digest, starting.Request(), Limits())

    def decide(self):
        decider.decide(self.runtime, self.run)

    def claim(self, path):
        return claims.Claim(AttemptRef(self.run, "flow", path, 1, self.digest, "shop.write"))

    def emit(self, name, **options):
        events.publish(self.store, inputs.Event(name), retention_ms=60_000, **options)

    def summary(self):
        turns = [turn for turn, _ in History(self.store, self.run).read()]
        assert replay(self.runtime.programs.of(turns[0].input), turns) is None
        return views.summary(self.store, self.run)

    def inputs(self):
        return [type(turn.input) for turn, _ in History(self.store, self.run).read()]

    def after_each(self, script, happening):
        """`happening` gets a function that sends the same request again."""
        send = self.store.script

        def sending(name, /, **parameters):
            reply = send(name, **parameters)
            if name == script:
                happening(lambda: send(name, **parameters))
            return reply

        self.store.script = sending
