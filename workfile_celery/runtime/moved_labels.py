"""The labels that a run loses by a move, because the new version makes their sources sensitive."""

from workfile_celery.engine.inputs import RunCreated
from workfile_celery.engine.labels import labels_of
from workfile_celery.engine.program import Program
from workfile_celery.plan.canonical import declares_sensitive
from workfile_celery.plan.unloaded import loaded
from workfile_celery.store.events import with_secrets_marked


def made_sensitive(created: RunCreated, first: Program, new: Program) -> list[str]:
    """Return the names of the labels that would differ if `first` had had the sensitive fields of `new`.

    It goes by the declared types, since a move leaves unmarked what no later step reads.
    """
    entries = [entry for entry in new.workflow.triggers if entry.name == created.entry]
    if not any(map(declares_sensitive, [new.workflow.inputs, *(entry.payload for entry in entries)])):
        return []
    inputs, payload = loaded(created.inputs), loaded(created.payload)
    before = labels_of(first, first.workflow, inputs, created.entry, payload)
    inputs = with_secrets_marked(inputs, new.workflow.inputs)
    for entry in entries:
        events = [
            with_secrets_marked(each, entry.payload) for each in (payload if entry.batch else [payload])
        ]
        payload = events if entry.batch else events[0]
    after = labels_of(first, first.workflow, inputs, created.entry, payload)
    # A sensitive member also refuses a label of its name that the run has only inherited.
    return sorted(name for name in before | after if before.get(name, "") != after.get(name, ""))
