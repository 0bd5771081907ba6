"""A JSON Schema, which gives the argument `value` back if it fits. `subject` names the value in a fault.

The schema is the source; or if there is none, the argument `schema`, which is JSON text.
"""

import json

from workfile_celery.expressions.languages import Function
from workfile_celery.plan.input_schema import faults_in, mismatch
from workfile_celery.plan.typed import untyped
from workfile_celery.plan.values import WITHHELD, Fault, Value, ValueWithheld, is_sensitive, reveal


def prepare(source: str, cost_limit: int) -> Function:
    written = json.loads(source) if source else {}

    def run(arguments: dict[str, Value]) -> Value:
        value, subject = arguments["value"], arguments["subject"]
        try:
            problem = mismatch(
                written if source else _read(reveal(arguments["schema"])), untyped(reveal(value)), subject
            )
        except ValueWithheld:
            return WITHHELD
        if problem is None:
            return value
        # Even the keys of a sensitive map are sensitive.
        raise Fault(
            f"{subject} does not fit its schema." if is_sensitive(value) else problem, "flow.validation"
        )

    return run


def _read(text: str) -> Value:
    try:
        schema = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        schema = None
    if not isinstance(schema, dict):
        raise Fault("The schema that was fetched is not a JSON object.", "flow.configuration")
    for _, problem in faults_in(schema):
        raise Fault(f"The schema that was fetched cannot be used: {problem}", "flow.configuration")
    return schema
