"""Where a `Context` puts an attempt's progress and checkpoints."""

from workfile_celery.plan.values import Value


class Keeper:
    """Keeps nothing, as is right for a poll or a unit test. A worker's subclass keeps them in the store."""

    __slots__ = ()

    def report(self, done: float | None, total: float | None, message: str | None) -> None:
        """Take the latest progress. It must not block."""

    def save(self, checkpoint: Value) -> None:
        """Return once the checkpoint is durable."""
