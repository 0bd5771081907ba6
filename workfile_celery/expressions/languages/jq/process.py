"""Asking a helper process to run jq, which cannot be interrupted in the process that calls it."""

import importlib.util
import json
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions.helpers import Helpers, OutOfMemory, OutOfTime
from workfile_celery.plan.values import Fault

_HELPER: Final = Path(__file__).with_name("helper.py")


class JqError(Exception):
    """Its text is jq's own."""


def ask(program: str, given: bytes, seconds: float) -> bytes:
    """The text that the program outputs for the JSON `given`. With none given, it is only compiled."""
    request = b"%f\n%s\n%s\n" % (max(seconds, 0.001), json.dumps(program).encode(), given)
    try:
        answer = helpers.ask(request)
    except OutOfTime:
        raise Fault(f"jq ran for more than {seconds:g} s (limits.expression_cost).", "flow.limit") from None
    except OutOfMemory:
        raise Fault("jq needed too much memory, or went too deep.", "flow.limit") from None
    if answer.startswith(b"!"):
        raise JqError(json.loads(answer[1:]))
    return answer[1:]


def _arguments() -> list[str]:
    found = importlib.util.find_spec("jq")
    if found is None or found.origin is None:
        raise WorkfileError("unsupported.feature", "jq is not installed. Run: pip install jq")
    return ["-I", "-S", str(_HELPER), str(Path(found.origin).parent)]


helpers: Final = Helpers("jq", _arguments)
