"""What a worker's process notes about the attempts that it makes."""

import time
from collections.abc import Callable
from typing import Final

from workfile_celery.engine import inputs
from workfile_celery.engine.inputs import AttemptOutcome
from workfile_celery.store.messages import AttemptRef
from workfile_celery.store.store import Store
from workfile_celery.telemetry import tracing
from workfile_celery.telemetry.durations import Durations

_OUTCOMES: Final = {
    inputs.AttemptSucceeded: "succeeded",
    inputs.AttemptFailed: "failed",
    inputs.AttemptUnknown: "unknown",
}


class Observer:
    def __init__(self, store: Store, worker: str) -> None:
        self._worker = worker
        self._durations = Durations(store)
        self._spans = tracing.open_spans(store)

    def attempt(self, ref: AttemptRef, call: Callable[[], AttemptOutcome]) -> AttemptOutcome:
        began = time.monotonic()
        outcome = call() if self._spans is None else self._spans.attempt(ref, self._worker, call)
        self.took(ref, outcome, time.monotonic() - began)
        return outcome

    def took(self, ref: AttemptRef, outcome: AttemptOutcome, seconds: float) -> None:
        if name := _OUTCOMES.get(type(outcome)):
            self._durations.observe(ref.workflow, ref.step, ref.action, name, seconds)

    def close(self) -> None:
        self._durations.flush()
        if self._spans:
            self._spans.close()
