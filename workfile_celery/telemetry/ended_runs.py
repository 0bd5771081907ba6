"""The spans of a run and of its steps, made from its journal once it has ended."""

import logging
import threading
from typing import Final

from opentelemetry.trace import Span

from workfile_celery.engine import decisions, inputs
from workfile_celery.engine.inputs import Entry, RunCreated
from workfile_celery.engine.state import ROOT
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.history import History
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
                runs = self._store.script("take_ended", count=_RUNS_AT_ONCE)
            except WorkfileError:
                # The beat itself says that Redis is away.
                runs = []
            for run in runs:
                self._export_patiently(run.decode(), stop)
            if len(runs) < _RUNS_AT_ONCE:
                stop.wait(_REST_S)

    def _export_patiently(self, run: str, stop: threading.Event) -> None:
        while True:
            try:
                return self._export(run)
            except StoreUnavailable:
                if stop.wait(_REST_S):
                    return None
            except WorkfileError as refusal:
                return _log.warning("Run %s is not traced. %s", run, refusal.message)
            except Exception:
                return _log.exception("Run %s is not traced.", run)

    def _export(self, run: str) -> None:
        if not self._spans.context(run, ROOT).trace_flags.sampled:
            return
        tree = SpanTree(self._spans, run)
        for turn, accepted_ms in History(self._store, run).read():
            if turn.input:
                tree.take(turn.input, accepted_ms)
            for decision in turn.decisions:
                tree.take(decision, turn.at_ms)
                self._unflushed += isinstance(decision, decisions.StepEnded | decisions.RunEnded)
                if self._unflushed >= _SPANS_AT_ONCE:
                    self._unflushed = 0
                    self._spans.flush()


class SpanTree:
    """One run's open spans."""

    def __init__(self, spans: Spans, run: str) -> None:
        self._spans = spans
        self._run = run
        self._about: dict[str, str] = {"run_id": run}
        self._open: dict[str, Span] = {}
        # The step that owns each scope.
        self._owners: dict[str, str] = {}

    def take(self, entry: Entry, at_ms: int) -> None:
        match entry:
            case RunCreated():
                self._start_run(entry, at_ms)
            case decisions.ScopeOpened():
                self._owners[entry.path] = entry.step
            case decisions.StepStarted():
                self._start_step(entry.path, entry.action, at_ms)
            case decisions.StepEnded():
                if entry.path not in self._open:
                    self._start_step(entry.path, None, at_ms)
                self._end(entry.path, entry.outcome, entry.error, at_ms)
            case decisions.RunEnded():
                for path in [path for path in self._open if path != ROOT]:
                    self._end(path, None, None, at_ms)
                self._end(ROOT, entry.status, entry.error, at_ms)
            case decisions.StepHeld():
                self._note(entry.path, "held", at_ms, reason=entry.reason, code=entry.error.code)
            case inputs.Resolved():
                self._note(entry.path, "resolved", at_ms, how=entry.how)
            case inputs.AttemptClaimed():
                self._note(entry.path, "attempt_claimed", at_ms, attempt=entry.attempt, worker=entry.worker)
            case inputs.AttemptUnknown():
                self._note(entry.path, "attempt_unknown", at_ms, attempt=entry.attempt, cause=entry.cause)
            case inputs.RunStarted():
                self._note(ROOT, "started", at_ms)
            case inputs.CancelRequested():
                self._note(ROOT, "cancel_requested", at_ms)

    def _start_run(self, created: RunCreated, at_ms: int) -> None:
        context = self._spans.context
        self._about["workflow"] = created.workflow
        self._open[ROOT] = self._spans.start(
            f"run {created.workflow}",
            context(self._run, ROOT),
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
            context(self._run, path),
            context(self._run, self._owners.get(scope, ROOT)),
            {**self._about, "step": path, "action": action},
            at_ms=at_ms,
        )

    def _end(self, path: str, outcome: str | None, error: inputs.Failure | None, at_ms: int) -> None:
        span = self._open.pop(path)
        span.set_attributes(prefixed({"outcome": outcome}))
        if error and outcome != "cancelled":
            mark_failed(span, error.code, error.message)
        span.end(nanoseconds(at_ms))

    def _note(self, path: str, name: str, at_ms: int, **attributes: str | int) -> None:
        if span := self._open.get(path):
            span.add_event(name, prefixed(attributes), nanoseconds(at_ms))
