"""How steps are named in the plan. Each is a state, and its path is `<state>[<visit>].<kind>`."""

import re
from typing import Final, NamedTuple

from workfile_celery.plan import nodes
from workfile_celery.plan.workflow import Plan

FORMAT: Final = "notifications"
# The built-in workflow whose batches are digests.
DIGESTS: Final = "notify_digests"
_ESCAPED: Final = "__"


class StepOf(NamedTuple):
    """`is_main` is false for the helpers that serve the step, such as a live read."""

    step_id: str
    kind: str
    is_main: bool


def state_name(step_id: str) -> str:
    """The id itself, or a reversible spelling of it where it is no identifier."""
    if step_id.isascii() and step_id.isidentifier() and not step_id.startswith(_ESCAPED):
        return step_id
    return _ESCAPED + re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}_", step_id)


def step_id_of(state: str) -> str:
    """The reverse of `state_name`."""
    if not state.startswith(_ESCAPED):
        return state
    return re.sub(r"_([0-9a-f]+)_", lambda found: chr(int(found[1], 16)), state.removeprefix(_ESCAPED))


def step_of(plan: Plan, path: str) -> StepOf:
    state, _, part = re.sub(r"\[\d+\]", "", path, count=1).partition(".")
    body = plan.workflow.body
    assert isinstance(body, nodes.Machine)
    kind = body.states[state].steps[-1].id
    return StepOf(step_id_of(state), kind, part == kind)
