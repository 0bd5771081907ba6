"""Encrypting the rows of every outbox again, for `workfile rekey`."""

from typing import Final

from workfile_celery.client.rekeying import Elsewhere, Pass
from workfile_celery.errors import WorkfileError
from workfile_celery.outbox import process
from workfile_celery.outbox.table import Table
from workfile_celery.project import Project
from workfile_celery.store.codec import seal_of

_NOUN: Final = "outbox rows"


def through_outboxes(project: Project) -> Elsewhere:
    """Return the walk through each outbox that the project's code makes."""
    # Loading the connectors makes the outboxes known.
    project.load_connectors()
    return _walk


def _walk(taken: Pass) -> None:
    def through(table: Table) -> int:
        for row in table.unsent():
            # Some drivers give a memoryview.
            seal = seal_of(bytes(row.data))
            if seal and (sealed := taken.again(_NOUN, bytes(row.sealed), seal.encode())):
                table.reseal(row, sealed)
                taken.rewritten[_NOUN] += 1
        return 0

    for table in list(process.tables.values()):
        try:
            table.apart(through)
        except Exception as error:  # Each driver has errors of its own.
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            message = f"The outbox of {table.name} cannot be read, and may need an earlier key. {reason}"
            raise WorkfileError("outbox.error", message) from None
