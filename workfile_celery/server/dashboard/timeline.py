"""A run's steps as one page of bars, and as marks on its graph."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Final

from workfile_celery.formats.graph.flow import Flow
from workfile_celery.runtime.views import RunView, StepView
from workfile_celery.server.dashboard.tracing import Span, Trace

PAGE_SIZE: Final = 100
# What most deserves attention comes first, and colours a box whose iterations differ.
STATUSES: Final = (
    *("held", "unknown", "failed", "running", "queued", "waiting"),
    *("recovered", "cancelled", "succeeded", "simulated", "skipped"),
)
_UNDER_WAY: Final = {None: "running", "its result": "running", "a worker": "queued"}


@dataclass(frozen=True)
class Filter:
    """Each is empty to take every step. `box` is an id in the graph."""

    status: str = ""
    box: str = ""
    text: str = ""


@dataclass(frozen=True)
class Row:
    """`left` and `width` are percentages of the run's time."""

    step: StepView
    status: str
    depth: int
    took_ms: int
    left: float
    width: float


@dataclass(frozen=True)
class Mark:
    status: str
    count: int
    # Of the first step that has the status.
    path: str | None


@dataclass(frozen=True)
class Timeline:
    rows: list[Row]
    page: int
    pages: int
    matching: int
    counts: dict[str, int]
    marks: dict[str, Mark]
    total_ms: int


def status_of(trace: Trace, step: StepView) -> str:
    if step.path in trace.state.held:
        return "held"
    return step.outcome or _UNDER_WAY.get(step.waits_for, "waiting")


def timeline_of(
    trace: Trace, view: RunView, flow: Flow, wanted: Filter, page: int | None, shown: str, now_ms: int
) -> Timeline:
    """Without a `page`, it is the one that holds the step `shown`, or else the first."""
    by_box: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    counts: Counter[str] = Counter()
    matching: list[tuple[StepView, str]] = []
    for step in view.steps:
        status, box = status_of(trace, step), flow.places.get(trace.spans[step.path].place, "")
        by_box[box].append((status, step.path))
        if wanted.box in ("", box) and wanted.text in step.path:
            counts[status] += 1
            if wanted.status in ("", status):
                matching.append((step, status))
    pages = max(1, -(-len(matching) // PAGE_SIZE))
    if page is None:
        page = 1 + next((at for at, (step, _) in enumerate(matching) if step.path == shown), 0) // PAGE_SIZE
    page = min(max(page, 1), pages)
    first_ms = trace.state.started_ms or now_ms
    last_ms = trace.state.now_ms if trace.state.ended else now_ms
    rows = [
        _row(step, status, trace.spans[step.path], first_ms, last_ms)
        for step, status in matching[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    ]
    marks = _state_marks(trace, flow) | {box: _mark(steps) for box, steps in by_box.items() if box}
    in_order = {status: counts[status] for status in STATUSES if counts[status]}
    return Timeline(rows, page, pages, len(matching), in_order, marks, max(0, last_ms - first_ms))


def _row(step: StepView, status: str, span: Span, first_ms: int, last_ms: int) -> Row:
    took_ms = max(0, (span.ended_ms or last_ms) - span.started_ms)
    scale = 100 / max(1, last_ms - first_ms)
    left = min(100, max(0, span.started_ms - first_ms) * scale)
    return Row(step, status, span.depth, took_ms, round(left, 1), round(min(took_ms * scale, 100 - left), 1))


def _mark(steps: list[tuple[str, str]]) -> Mark:
    first_paths = dict(reversed(steps))
    status = min(first_paths, key=STATUSES.index)
    return Mark(status, len(steps), first_paths[status])


def _state_marks(trace: Trace, flow: Flow) -> dict[str, Mark]:
    current = {scope.address for scope in trace.state.scopes.values() if not scope.ended}
    return {
        flow.places[address]: Mark("waiting" if address in current else "succeeded", 1, None)
        for address in trace.entered & flow.places.keys()
    }
