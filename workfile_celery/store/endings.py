"""The record that ends a run, read without the rest of its journal or any of its blobs."""

from workfile_celery.engine.decisions import RunEnded
from workfile_celery.engine.inputs import Failure
from workfile_celery.store.abbreviations import expand
from workfile_celery.store.codec import Codec
from workfile_celery.store.records import RawRecord, StoredCommit


def ending_of(record: RawRecord, codec: Codec) -> tuple[RunEnded, tuple[Failure, ...]]:
    """Return how the run ended, and its writes in doubt. Outputs and details may be unloaded."""
    commit: StoredCommit = codec.unpack(expand(record.data), StoredCommit, lazy=True)
    ended = commit.turns[-1].decisions[-1]
    assert isinstance(ended, RunEnded)
    return ended, commit.in_doubt
