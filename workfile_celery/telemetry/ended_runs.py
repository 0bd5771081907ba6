"""The spans of a run and of its steps, made from its journal once it has ended."""

import logging
import threading
from collections.abc import Callable
from typing import Final

from opentelemetry.trace import Span

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.inputs import JournalEntry, RunCreated
from workfile_celery.engine.state import ROOT
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.views.fold import Fold
from workfile_celery.store.blobs.folder import BlobsUnreachable
from workfile_celery.store.measures import take_ended
from workfile_celery.store.store import Store, StoreUnavailable
from workfile_celery.telemetry.spans import Spans, mark_failed, nanoseconds, prefixed

_RUNS_AT_ONCE: Final = 20
_REST_S: Final = 0.25
# Well under the size of the exporter's queue, which drops what does not fit.
_SPANS_AT_ONCE: Final = 500
_log: Final = logging.getLogger("workfile.traces")


class EndedRuns:
    def __init__(self, store: Store, spans: Spans) -> None:
        self._store = store
        self._spans = spans
        self._unflushed = 0

    def export_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                runs = take_ended(self._store, _RUNS_AT_ONCE)
            except WorkfileError:
                # The beat itself says that Redis is away.
                runs = []
            for run in runs:
                self._export_patiently(run, stop)
            if len(runs) < _RUNS_AT_ONCE:
                stop.wait(_REST_S)

    def _export_patiently(self, run: str, stop: threading.Event) -> None:
        while True:
            try:
                return self._export(run)
            except (StoreUnavailable, BlobsUnreachable):
                if stop.wait(_REST_S):
                    return None
            except WorkfileError as refusal:
                return _log.warning("Run %s is not traced. %s", run, refusal.message)
            except Exception:
                return _log.exception("Run %s is not traced.", run)

    def _export(self, run: str) -> None:
        if not self._spans.context(run, ROOT).trace_flags.sampled:
            return
        SpanTree(self._store, run, self._spans, self._count_span).read()

    def _count_span(self) -> None:
        self._unflushed += 1
        if self._unflushed >= _SPANS_AT_ONCE:
            self._unflushed = 0
            self._spans.flush()


class SpanTree(Fold):
    """One run's open spans."""

    def __init__(self, store: Store, run: str, spans: Spans, on_end: Callable[[], None]) -> None:
        super().__init__(store, run)
        self._spans, self._on_end = spans, on_end
        self._about: dict[str, str] = {"run_id": run}
        self._open: dict[str, Span] = {}

    def hear(self, input: inputs.Input, accepted_ms: int) -> None:
        self.note(input, accepted_ms)

    def note(self, decision: JournalEntry, at_ms: int) -> None:
        match decision:
            case RunCreated():
                self._start_run(decision, at_ms)
            case decisions.StepStarted():
                self._start_step(decision.path, decision.action, at_ms)
            case decisions.StepEnded():
                if decision.path not in self._open:
                    self._start_step(decision.path, None, at_ms)
                self._end(decision.path, decision.outcome, decision.error, at_ms)
            case decisions.RunEnded():
                for path in [path for path in self._open if path != ROOT]:
                    self._end(path, None, None, at_ms)
                self._end(ROOT, decision.status, decision.error, at_ms)
            case decisions.StepHeld():
                self._add_event(
                    decision.path, "held", at_ms, reason=decision.reason, code=decision.error.code
                )
            case inputs.Resolved():
                self._add_event(decision.path, "resolved", at_ms, how=decision.how)
            case inputs.AttemptClaimed():
                self._add_event(
                    decision.path, "attempt_claimed", at_ms, attempt=decision.attempt, worker=decision.worker
                )
            case inputs.AttemptUnknown():
                self._add_event(
                    decision.path, "attempt_unknown", at_ms, attempt=decision.attempt, cause=decision.cause
                )
            case inputs.RunStarted():
                self._add_event(ROOT, "started", at_ms)
            case inputs.CancelRequested():
                self._add_event(ROOT, "cancel_requested", at_ms)

    def _start_run(self, created: RunCreated, at_ms: int) -> None:
        context = self._spans.context
        self._about["workflow"] = created.workflow
        self._open[ROOT] = self._spans.start(
            f"run {created.workflow}",
            context(self.run, ROOT),
            context(created.parent, created.parent_step or ROOT) if created.parent else None,
            {**self._about, "digest": created.digest, "entry": created.entry},
            at_ms=at_ms,
            links=[context(created.retry_of, ROOT)] if created.retry_of else [],
        )

    def _start_step(self, path: str, action: str | None, at_ms: int) -> None:
        if path in self._open:
            return
        scope, _, name = path.rpartition(".")
        context = self._spans.context
        self._open[path] = self._spans.start(
            # Without its path or index, so that a loop's iterations can be grouped by name.
            f"step {name.partition('[')[0]}",
            context(self.run, path),
            context(self.run, self.state.scopes[scope].owner if scope in self.state.scopes else ROOT),
            {**self._about, "step": path, "action": action},
            at_ms=at_ms,
        )

    def _end(self, path: str, outcome: str | None, error: inputs.Failure | None, at_ms: int) -> None:
        span = self._open.pop(path)
        span.set_attributes(prefixed({"outcome": outcome}))
        if error and outcome != "cancelled":
            mark_failed(span, error.code, error.message)
        span.end(nanoseconds(at_ms))
        self._on_end()

    def _add_event(self, path: str, name: str, at_ms: int, **attributes: str | int) -> None:
        if span := self._open.get(path):
            span.add_event(name, prefixed(attributes), nanoseconds(at_ms))
