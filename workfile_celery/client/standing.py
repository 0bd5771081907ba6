"""The writes that a run has made and not undone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal

from workfile_celery.engine.doubt import CHILD_SEPARATOR
from workfile_celery.errors import WorkfileError
from workfile_celery.plan.manifest import ActionManifest
from workfile_celery.runtime.views import RunView, StepView

_UNDO: Final = ".(undo)"
_NAMED: Final = 20
# What an action waits for while one of its attempts is being made.
_AT_WORK: Final = ("its result", "the Celery task")


@dataclass(frozen=True)
class StandingWrite:
    """A write of the run `run`. In a child run, `path` begins with that of its call and a slash.

    One that is `in_flight` is left to finish. A child run that is past its retention is listed as `unknown`.
    """

    path: str
    action: str | None
    state: Literal["made", "in_flight", "in_doubt", "unknown"]
    run: str

    def __str__(self) -> str:
        state = "" if self.state == "made" else self.state.replace("_", " ")
        return f"{self.path} ({', '.join(filter(None, [self.action, state]))})"


@dataclass
class Cancelled(RunView):
    """`left_standing` is null unless the run was cancelled without its undos."""

    left_standing: list[StandingWrite] | None = None


def writes_of(
    run: str, view_of: Callable[[str], RunView], actions_of: Callable[[RunView], Mapping[str, ActionManifest]]
) -> Iterator[StandingWrite]:
    """Yield them in the order in which they began. A write whose undo is under way does not count."""
    view = view_of(run)
    actions, in_doubt = actions_of(view), {error["step"] for error in view.in_doubt}
    undone = _undone(view)
    for step in view.steps:
        if step.path in undone or _UNDO in step.path:
            continue
        if step.child:
            try:
                inside = list(writes_of(step.child, view_of, actions_of))
            except WorkfileError as refusal:
                if refusal.code != "run.not_found":
                    raise
                yield StandingWrite(step.path, None, "unknown", step.child)
            else:
                yield from (replace(each, path=step.path + CHILD_SEPARATOR + each.path) for each in inside)
        # An action that the plan no longer has was made under an earlier version, and may be a write.
        elif step.action and (step.action not in actions or actions[step.action].effect == "write"):
            if step.outcome == "succeeded":
                yield StandingWrite(step.path, step.action, "made", run)
            elif step.path in in_doubt:
                yield StandingWrite(step.path, step.action, "in_doubt", run)
            elif _is_in_flight(step):
                yield StandingWrite(step.path, step.action, "in_flight", run)


def summarise(writes: Sequence[StandingWrite]) -> str:
    if not writes:
        return "No write is left standing."
    more = f" and {len(writes) - _NAMED} more" * (len(writes) > _NAMED)
    return f"Writes left standing: {', '.join(map(str, writes[:_NAMED]))}{more}."


def _undone(view: RunView) -> set[str]:
    def owners(paths: Iterator[str]) -> set[str]:
        return {path.partition(_UNDO)[0] for path in paths if _UNDO in path}

    return owners(step.path for step in view.steps) - owners(error["step"] for error in view.undo_errors)


def _is_in_flight(step: StepView) -> bool:
    return (step.waits_for or "").startswith(_AT_WORK)
