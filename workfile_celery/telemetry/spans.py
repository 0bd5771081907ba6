"""Spans whose ids are derived from run ids and step paths, so that no message or record carries a context."""

import functools
import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from workfile_celery.engine.inputs import AttemptFailed, AttemptOutcome, AttemptUnknown
from workfile_celery.errors import WorkfileError
from workfile_celery.store import archived, runs
from workfile_celery.store.messages import AttemptRef, task_id
from workfile_celery.store.store import Store

_CLOSING_S: Final = 3.0
_REMEMBERED_RUNS: Final = 4096


def _derived(size: int, *words: str) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(words).encode()).digest()[:size]) or 1


class _GivenIds(IdGenerator, threading.local):
    """Gives each thread the ids that it has just set."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    """A span is named by a run and a place in it: a step's path, `path#attempt`, or nothing for the run."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids = _GivenIds()
        self._root_of = functools.lru_cache(_REMEMBERED_RUNS)(self._find_root)
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "workfile"}))
        # It is not made the global provider, for the spans of other libraries are not scrubbed of secrets.
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("workfile_celery")

    def context(self, run: str, place: str) -> SpanContext:
        """A child run is in its parent's trace."""
        trace_id = _derived(16, self._root_of(run))
        # A ratio sampler decides by the trace id, so every process keeps the same runs.
        decision = self._provider.sampler.should_sample(Context(), trace_id, "run").decision
        is_kept = decision is Decision.RECORD_AND_SAMPLE
        flags = TraceFlags(TraceFlags.SAMPLED if is_kept else TraceFlags.DEFAULT)
        return SpanContext(trace_id, _derived(8, run, place), is_remote=False, trace_flags=flags)

    def start(
        self,
        name: str,
        own: SpanContext,
        parent: SpanContext | None,
        attributes: Mapping[str, str | int | None],
        *,
        at_ms: int | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[SpanContext] = (),
    ) -> Span:
        self._ids.trace_id, self._ids.span_id = own.trace_id, own.span_id
        return self._tracer.start_span(
            name,
            trace.set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context(),
            kind,
            prefixed(attributes),
            [Link(context) for context in links],
            None if at_ms is None else nanoseconds(at_ms),
        )

    def attempt(self, ref: AttemptRef, worker: str, call: Callable[[], AttemptOutcome]) -> AttemptOutcome:
        attributes: dict[str, str | int] = {
            "run_id": ref.run,
            "workflow": ref.workflow,
            "step": ref.step,
            "action": ref.action,
            "attempt": ref.attempt,
            "worker": worker,
            "task_id": task_id(ref.run, ref.step, ref.attempt),
        }
        own, step = self.context(ref.run, ref.key), self.context(ref.run, ref.step)
        span = self.start(ref.action, own, step, attributes, kind=SpanKind.CONSUMER)
        # Only the outcome's text is recorded: an exception's own has not been scrubbed.
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            outcome = call()
            if isinstance(outcome, AttemptFailed):
                mark_failed(span, outcome.code, outcome.message)
            elif isinstance(outcome, AttemptUnknown):
                mark_failed(span, "action.unknown", outcome.message or outcome.cause)
            return outcome

    def flush(self) -> None:
        self._provider.force_flush()

    def close(self) -> None:
        """A collector that is away must not keep the process from stopping."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSING_S)

    def _find_root(self, run: str) -> str:
        try:
            parent = next((stored.parent for stored in runs.read(self._store, [run])), None)
        except WorkfileError as refusal:
            # A step must not wait for the archive, where an ended ancestor of its run may be.
            if not archived.is_trouble(refusal):
                raise
            return run
        return self._root_of(parent) if parent else run


def prefixed(attributes: Mapping[str, str | int | None]) -> dict[str, str | int]:
    return {f"workfile.{name}": value for name, value in attributes.items() if value is not None}


def nanoseconds(at_ms: int) -> int:
    return at_ms * 1_000_000


def mark_failed(span: Span, code: str, message: object) -> None:
    """A message that is itself a secret is not a `str`."""
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR, message if type(message) is str else None)
