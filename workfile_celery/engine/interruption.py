"""Marking what runs inside a step, so that each frame winds itself down in later decisions."""

from collections.abc import Iterator

from workfile_celery.engine.state import Interruption, Scope, State, Step

_UNINTERRUPTIBLE = ("undo", "reconcile")


def interrupt_scope(state: State, scope: Scope, reason: Interruption) -> None:
    for frame in _from_scope(state, scope):
        frame.interrupted = frame.interrupted or reason
        state.touch(frame)


def interrupt_inside(state: State, step: Step, reason: Interruption) -> None:
    for path, role in step.open.items():
        if role not in _UNINTERRUPTIBLE:
            interrupt_scope(state, state.scopes[path], reason)


def interrupt_step(state: State, step: Step, reason: Interruption) -> None:
    step.interrupted = step.interrupted or reason
    state.touch(step)
    interrupt_inside(state, step, reason)


def pass_deadline(state: State, step: Step) -> None:
    """The deadline covers the step's body, and not the handlers that run after it."""
    step.expired = True
    for path, role in step.open.items():
        if role == "body":
            for frame in _from_scope(state, state.scopes[path]):
                if isinstance(frame, Step):
                    frame.overdue = True
                    state.touch(frame)


def _from_scope(state: State, scope: Scope) -> Iterator[Step | Scope]:
    yield scope
    if scope.active is not None:
        step = state.steps[scope.active]
        yield step
        for path, role in step.open.items():
            if role not in _UNINTERRUPTIBLE:
                yield from _from_scope(state, state.scopes[path])
