"""What a connector that is part of the platform may use of the worker that runs it."""

from typing import NamedTuple

from workfile_celery.plan.values import Value, is_sensitive
from workfile_celery.project import Project
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.scrubbing import Scrubber


class Host(NamedTuple):
    """`scrubber` knows the secrets of the attempt."""

    runtime: Runtime
    project: Project
    scrubber: Scrubber

    def holds_secrets(self, value: Value) -> bool:
        """Whether a plain value repeats any sensitive value of the attempt."""
        return is_sensitive(self.scrubber.data(value))
