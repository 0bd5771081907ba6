"""What an operator can do for a run that stands still: settle a held step, or send an awaited event."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from workfile_celery.engine.failure import can_retry
from workfile_celery.engine.program import Program
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT, State
from workfile_celery.plan import types
from workfile_celery.plan.values import Value, conceal
from workfile_celery.runtime.resolving import binding_type
from workfile_celery.runtime.views import RUN_PATH, Hold, RunView


@dataclass(frozen=True)
class Choices:
    """`number` counts the step's holds, so that an answer to one is never taken for the next."""

    path: str
    reason: str
    message: str
    number: int = 0
    child: str | None = None
    can_retry: bool = False
    result_type: str | None = None
    example: str = ""


@dataclass(frozen=True)
class Awaited:
    path: str
    event: str
    match: dict[str, Value]


def choices(state: State, program: Program | None, view: RunView, first: str, most: int) -> list[Choices]:
    """The step `first` is among them, if it is held."""
    if view.status == "held" and view.note and not view.held:
        # No step is held: it is deciding the next one that keeps failing.
        return [Choices(RUN_PATH, "failed", view.note, can_retry=True)]
    held = view.held[:most] + [hold for hold in view.held[most:] if hold.path == first]
    return [_choices(state, program, hold) for hold in held]


def _choices(state: State, program: Program | None, hold: Hold) -> Choices:
    step = state.steps[ROOT if hold.path == RUN_PATH else hold.path]
    if step.held is None:
        return Choices(hold.path, hold.reason, hold.message, child=step.child.run if step.child else None)
    declared = binding_type(Run(program, state), step) if program and step.path != ROOT else None
    return Choices(
        hold.path,
        hold.reason,
        hold.message,
        step.hold,
        can_retry=can_retry(step),
        result_type=types.describe(declared) if declared else None,
        example=json.dumps(conceal(types.placeholder(declared))) if declared else "",
    )


def awaited(state: State) -> Iterator[Awaited]:
    for step in state.steps.values():
        if step.wait and step.wait.open is not None:
            matches = {wanted.event_name: wanted.match for wanted in step.wait.filters.values()}
            yield from (Awaited(step.path, event, match) for event, match in matches.items())
