"""The bound on a cycle that goes round without waiting for anything."""

from typing import Final

from msgspec.structs import replace

from workfile_celery.engine.decisions import Decision, ScopeOpened, StepFailing
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import ROOT, Step

# Each scope binds how many inputs the run had taken, and how many scopes have opened since the last of them.
_MARK: Final = "(jumps)"


def counted(run: Run, step: Step, opened: ScopeOpened) -> Decision:
    """The limit fails the whole run, because a handler that caught it could start the cycle again."""
    last = step.finished.get("body")
    heard, jumps = last.members[_MARK] if last else (0, 0)
    jumps = jumps + 1 if heard == run.state.heard else 0
    if jumps > run.limits.jumps:
        message = f"It went round {run.limits.jumps} times without waiting for anything (limits.jumps)."
        return StepFailing(ROOT, Failure(opened.path, "flow.limit", message))
    return replace(opened, bindings=opened.bindings | {_MARK: [run.state.heard, jumps]})
