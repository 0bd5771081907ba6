"""What an attempt saves for the next attempt of its step."""

from workfile_celery.plan.record import Record
from workfile_celery.plan.values import Value
from workfile_celery.store.attempts import Held
from workfile_celery.store.store import Store


class Checkpoint(Record, frozen=True):
    value: Value


def save(store: Store, claim: Held, number: int, checkpoint: Checkpoint) -> bool:
    """Store the attempt's `number`-th checkpoint, on replicas too. Returns False if its claim is lost."""
    packed = store.codec.pack(checkpoint)
    verdict = store.replicated("any", "save_checkpoint", claim=claim, number=number, checkpoint=packed)
    return bool(verdict == b"saved")


def read(store: Store, run: str, path: str) -> Checkpoint | None:
    data, sealed = store.command("HMGET", store.keys("checkpoints", run), path, f"sealed|{path}")
    return store.codec.unpack(data, Checkpoint, sealed) if data else None
