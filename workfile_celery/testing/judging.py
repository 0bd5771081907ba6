"""What happened, against what a test expects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from workfile_celery.formats.tree import ListNode, MapNode, Node, text_of, to_value
from workfile_celery.plan.values import Value
from workfile_celery.testing.cases import EXPECTATION, Expectation, Stuck
from workfile_celery.testing.matching import brief, differences
from workfile_celery.testing.outline import Selector, shown
from workfile_celery.testing.record import Record, SeenCall, SeenStep, picker
from workfile_celery.testing.spans import span_text

_ADVICE: Final = {
    "waiting": "Send it an event in `timeline`, or expect `status: waiting`.",
    "running": "A mock hangs, or takes longer than `until`.",
    "held": "Add a `resolve` to `timeline`, or expect `status: held`.",
}


@dataclass(frozen=True)
class Standing:
    status: str
    elapsed_ms: int = 0
    outputs: Value = None
    error: Value = None


def judge_end(expectation: Expectation, standing: Standing, record: Record) -> list[Stuck]:
    """A test that names no status expects success, or failure if it names an error."""
    implied = "failed" if "error" in expectation.members else "succeeded"
    return judge(expectation, standing, record, implied)


def judge(
    expectation: Expectation, standing: Standing, record: Record, status: str | None = None
) -> list[Stuck]:
    members = expectation.members
    status = text_of(members.get("status")) or status
    if status not in (None, standing.status):
        # All else would differ as a result.
        cause = " {step}: {code}: {message}".format_map(standing.error) if standing.error else ""
        message = f"The status is {standing.status}, not {status}.{cause}"
        return [
            Stuck(EXPECTATION, members.get("status", expectation.node), message, _ADVICE.get(standing.status))
        ]
    return [Stuck(EXPECTATION, node, text) for node, text in _differences(expectation, standing, record)]


def _differences(expectation: Expectation, standing: Standing, record: Record) -> Iterator[tuple[Node, str]]:
    members = expectation.members
    if "outputs" in members:
        yield from differences(members["outputs"], standing.outputs, "outputs", exact=True)
    if "error" in members:
        yield from differences(members["error"], standing.error, "error", exact=False)
    if expectation.elapsed_ms not in (None, standing.elapsed_ms):
        yield members["elapsed"], f"The time elapsed is {span_text(standing.elapsed_ms)}."
    steps, calls = picker(record.steps.values()), picker(record.calls)
    for selector, node in expectation.steps:
        yield from _step_differences(selector, node, steps(selector))
    for selector, node in expectation.calls:
        yield from _call_differences(selector, node, calls(selector))


def _step_differences(selector: Selector, node: Node, seen: list[SeenStep]) -> Iterator[tuple[Node, str]]:
    wanted = node.members if isinstance(node, MapNode) else {"outcome": node}
    outcome = text_of(wanted.get("outcome"))
    if not seen and outcome != "not_reached":
        yield node, f"The run did not reach `{selector.key}`."
    for step in seen:
        if outcome not in (None, step.outcome):
            yield wanted["outcome"], f"The outcome of `{shown(step.path)}` is {step.outcome}, not {outcome}."
            return
        if "value" in wanted:
            yield from differences(wanted["value"], step.value, shown(step.path), exact=False)


def _call_differences(selector: Selector, node: Node, seen: list[SeenCall]) -> Iterator[tuple[Node, str]]:
    made = [call.arguments for call in seen]
    count = len(node.items) if isinstance(node, ListNode) else to_value(node)
    if len(made) != count:
        times = "once" if len(made) == 1 else f"{len(made)} times"
        yield node, f"`{selector.key}` was called {times}, not {count}{f': {brief(made)}' if made else '.'}"
    elif isinstance(node, ListNode):
        yield from differences(node, made, f"calls.{selector.key}", exact=False)
