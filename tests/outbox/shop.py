"""The workflows that the outbox's tests start, and what Redis has of their runs."""

from workfile_celery.client.fleet_operations import FleetOperations
from workfile_celery.client.session import Session
from workfile_celery.project import load_project
from workfile_celery.runtime.views.progress import Progress
from workfile_celery.store import runs

_NUMBERED = "schemas: {Numbered: {type: object, required: [n], properties: {n: {type: integer}}}}\n"
_WAIT = "steps: [{paid: {wf.wait_for: {event.received: {name: paid}}, timeout: 1h}}]\n"
WORKFLOWS = {
    "order": "inputs: {n: {type: int, required: true}}\nsteps: []\noutputs: {n: '{{ inputs.n }}'}",
    "anything": "inputs: {value: {type: json}}\nsteps: []\noutputs: {value: '{{ inputs.value }}'}",
    "card": "inputs: {number: {type: string, required: true, sensitive: true}}\n" + _WAIT,
    "awaiting": _WAIT,
    "single": "x-concurrency: 1\n" + _WAIT,
    "triggered": "on: {event.received: {name: never, schema: Numbered}, as: it}\nsteps: []\n" + _NUMBERED,
    "listener": "on: {event.received: {name: placed}, as: it}\nsteps: []",
}


class Shop:
    def __init__(self, deployment):
        self.deployment = deployment
        self.session = deployment.session
        self.operations = FleetOperations(self.session)
        self.operations.deploy(
            [deployment.write(f"name: {name}\n{text}", name) for name, text in WORKFLOWS.items()]
        )

    def configure(self, text):
        """Replace workfile.toml, and deploy again under it."""
        deployment = self.deployment
        (deployment.root / "workfile.toml").write_text(text)
        deployment.session.close()
        deployment.session = Session(deployment.session.settings, load_project(deployment.root))
        self.__init__(deployment)

    def runs(self, workflow=None):
        """Return the runs' ids, oldest first."""
        found = runs.newest_first(self.session.store, workflow and [workflow])
        return [run for _, run in found][::-1]

    def view(self, run):
        return Progress(self.session.runtime, run).refresh()

    def events(self):
        """Return how many events have been published."""
        store = self.session.store
        return sum(1 for _ in store.redis.scan_iter(store.keys("event", "*")))

    def notes(self):
        """Return the time to live of each row's note in Redis, which is -1 for ever."""
        store = self.session.store
        return [store.redis.ttl(key) for key in store.redis.scan_iter(store.keys("idempotency", "outbox:*"))]

    def let_retention_pass(self):
        """Remove all that expires, and the hash by which a run is known to exist."""
        store = self.session.store
        for key in store.redis.scan_iter(f"{store.keys.prefix}*"):
            if store.redis.ttl(key) >= 0:
                store.redis.delete(key)
        for run in self.runs():
            store.redis.delete(*store.redis.scan_iter(store.keys("run", run) + "*"))
        store.redis.delete(store.keys("runs"), *store.redis.scan_iter(store.keys("runs_of_workflow", "*")))
