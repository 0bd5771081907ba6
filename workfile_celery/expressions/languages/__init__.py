"""The other languages that a plan's expressions may be written in; see `plan.expressions.Foreign`.

Each is a module with `prepare(source, cost_limit)`, which gives a pure and thread-safe `Function`.
"""

import importlib
from collections.abc import Callable
from typing import Final, TypeAlias

from workfile_celery.errors import WorkfileError
from workfile_celery.plan.values import WITHHELD, Fault, Secret, Value, ValueWithheld, is_sensitive, reveal

# Any part of an argument may be a `Secret` or `WITHHELD`. It raises `Fault` if it has no value.
Function: TypeAlias = Callable[[dict[str, Value]], Value]

_MODULES: Final = {
    "jq": "jq",
    "json_schema": "json_schema",
    "serverless": "serverless",
}


def prepare(language: str, source: str, cost_limit: int) -> Function:
    if language not in _MODULES:
        message = f"This release does not know the expression language {language}."
        raise WorkfileError("unsupported.feature", message)
    function: Function = importlib.import_module(f"{__name__}.{_MODULES[language]}").prepare(
        source, cost_limit
    )
    return function


def over_secrets(function: Function) -> Function:
    """For a function of plain values. What it makes of a secret is a secret, and its faults quote none."""

    def run(arguments: dict[str, Value]) -> Value:
        if not is_sensitive(arguments):
            return function(arguments)
        try:
            result = function(reveal(arguments))
        except ValueWithheld:
            return WITHHELD
        except Fault as fault:
            code = fault.code
        else:
            return result if result is None or type(result) is bool else Secret(result)
        raise Fault("The expression failed on data that is sensitive, so the cause is withheld.", code)

    return run
