"""Where a `Context` puts an attempt's progress, checkpoints and files."""

from workfile_celery.plan.values import Value
from workfile_celery.sdk.files import Contents


class Keeper:
    """Keeps only files, until the process ends, as is right for a test. A worker's uses the store."""

    __slots__ = ()

    def report(self, done: float | None, total: float | None, message: str | None) -> None:
        """Take the latest progress. It must not block."""

    def save(self, checkpoint: Value) -> None:
        """Return once the checkpoint is durable."""

    def contents(self) -> Contents:
        from workfile_celery.sdk.scratch import SCRATCH

        return SCRATCH
