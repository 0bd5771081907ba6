"""Whether an unfinished run may still come to a wait that would take an event of the log."""

import functools
from collections.abc import Iterable

from workfile_celery.client.erasing.reports import LeftRun
from workfile_celery.client.erasing.subject import as_label
from workfile_celery.engine.inputs import Event
from workfile_celery.plan import canonical, expressions, nodes
from workfile_celery.plan.values import member_at, reveal
from workfile_celery.runtime import views
from workfile_celery.runtime.runtime import Runtime
from workfile_celery.runtime.views import UNFINISHED
from workfile_celery.store import runs
from workfile_celery.store.finding import Lookup


class Awaited:
    """What a wait will match on is not known before the run gets there, so this goes by the run's labels."""

    def __init__(self, runtime: Runtime, left: Iterable[LeftRun]) -> None:
        self._runtime = runtime
        unfinished = [run.id for run in left if run.status in UNFINISHED]
        self._plans_left = {run.digest for run in runs.read_live(runtime.store, unfinished)}
        self._shapes = functools.cache(self._shapes_of)

    def __call__(self, event: Event, *, is_subjects: bool) -> bool:
        """An event that `is_subjects` is not kept for a stranger's wait that would take any of its name."""
        if any(self._shapes(digest, event.name) for digest in self._plans_left):
            return True
        shapes = {shape for digest in self._plans_in_flight for shape in self._shapes(digest, event.name)}
        if () in shapes and not is_subjects:
            return True
        payload = reveal(event.payload)
        for shape in filter(None, shapes):
            values = [text for path in shape if (text := as_label(member_at(payload, path)))]
            # With several, one is often a constant, and the longest is the likeliest to be an id.
            if values and self._has_run_for(event.name, shape, max(values, key=len)):
                return True
        return False

    def _has_run_for(self, name: str, shape: tuple[str, ...], value: str) -> bool:
        return any(
            shape in self._shapes(run.digest, name)
            for status in UNFINISHED
            for run in views.list_runs(self._runtime.store, None, status, lookup=Lookup(value=value))
        )

    @functools.cached_property
    def _plans_in_flight(self) -> set[str]:
        return {run.digest for run in runs.with_statuses(self._runtime.store, UNFINISHED)}

    def _shapes_of(self, digest: str, name: str) -> set[tuple[str, ...]]:
        """Return the paths on which each of the plan's waits for such an event matches."""
        return {
            tuple(sorted(wanted.match))
            for workflow in canonical.workflows(self._runtime.programs.plan(digest))
            for node in nodes.walk(workflow.body)
            for wanted in nodes.subscriptions(node).values()
            if wanted.any_name
            or not isinstance(wanted.event_name, expressions.Const)
            or wanted.event_name.value == name
        }
