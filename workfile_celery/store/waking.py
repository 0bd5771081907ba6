"""Giving an event to the waits that are open now. It is not kept for later ones, and fires no trigger."""

import uuid

from workfile_celery.engine.inputs import Event
from workfile_celery.store import journal
from workfile_celery.store.events import as_indexed
from workfile_celery.store.fingerprints import EVERY_EVENT, event_fingerprint, exact_event_fingerprint
from workfile_celery.store.store import Store


def wake(store: Store, event: Event, *, run: str | None = None, workflow: str | None = None) -> int:
    """How many runs took the event, among the runs of `workflow`, or of the one `run`."""
    assert (run is None) != (workflow is None)
    payload, shapes, _ = as_indexed(store, event)
    wanted = {
        event_fingerprint(event.name, payload, shape): exact_event_fingerprint(event.name, payload, shape)
        for shape in shapes
    }
    packed, token = store.codec.pack(Event(event.name, payload)), uuid.uuid4().hex
    while True:
        verdict, woken = store.script(
            "wake",
            event=packed,
            token=token,
            fingerprints=list(wanted),
            exact=wanted,
            every=EVERY_EVENT,
            run=run,
            workflow=workflow,
        )
        if verdict == b"missing":
            raise journal.no_such_run(str(run))
        if verdict == b"done":
            return int(woken)
