"""Reading what is left of data whose blobs are lost, since that must not stand in an erasure's way."""

from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.unloaded import Assembled, loaded
from workfile_celery.plan.values import Value

# A blob store that is only away is none of these: the erasure is refused until it is back.
LOST: Final = ("blob.missing", "blob.corrupt")


def remains_of(value: Value) -> Value:
    """Return a lazily read value, with null for each part whose blob is lost."""
    if type(value) is Assembled:
        if isinstance(value.parts, dict):
            return {name: remains_of(member) for name, member in value.parts.items()}
        return [remains_of(item) for item in value.parts]
    try:
        return loaded(value)
    except WorkfileError as refusal:
        if refusal.code not in LOST:
            raise
        return None
