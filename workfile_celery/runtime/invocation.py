"""Checking what a run would start with. A rejection here means that there is no run."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from workfile_celery.engine.program import Program
from workfile_celery.engine.terms import Terms, terms_of
from workfile_celery.errors import WorkfileError
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, with_absent_as_null
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Fault, Value, check_size, reveal
from workfile_celery.plan.workflow import TriggerEntry, Workflow

_TEXTUAL: Final = (types.String, types.Enum, types.Timestamp, types.Duration, types.Uuid, types.Date)


class Suppressed(WorkfileError):
    """The payload is valid, and its guard is false."""


def checked(program: Program, declared: Type, value: Value, limits: Limits, subject: str, code: str) -> Value:
    try:
        check_size(value, limits.value_bytes)
        return program.conformer(declared)(value)
    except Fault as fault:
        raise WorkfileError(code, f"{subject}: {fault.message}") from None
    except Mismatch as mismatch:
        raise WorkfileError(
            code, mismatch.describe(subject).rstrip(".") + "." * (mismatch.problem[-1] != "?")
        ) from None


def checked_inputs(program: Program, given: Value, limits: Limits) -> Value:
    if program.workflow.open_input:
        return checked(program, types.JSON, given, limits, "inputs", "invocation.inputs")
    declared = program.workflow.inputs
    inputs = checked(program, declared, given, limits, "inputs", "invocation.inputs")
    if problem := program.workflow.schema_mismatch(inputs):
        raise WorkfileError("invocation.inputs", problem)
    return with_absent_as_null(declared, inputs)


def inputs_from_text(workflow: Workflow, texts: Mapping[str, str]) -> dict[str, Value]:
    """Read each input as its type. Text stays text for a textual one, so `007` and `true` can be strings."""
    inputs: dict[str, Value] = dict(texts)
    undeclared = types.JSON if workflow.open_input else types.STRING
    for name, text in texts.items():
        field = workflow.inputs.fields.get(name)
        declared = types.erase(field.type) if field else undeclared
        declared = declared.inner if isinstance(declared, types.Nullable) else declared
        if not isinstance(declared, _TEXTUAL):
            # What is not JSON is left as text, which its type then takes or refuses by name.
            with suppress(ValueError, RecursionError, Fault):
                inputs[name] = strict_json(text)
    return inputs


def checked_payload(program: Program, entry: TriggerEntry, given: Value, limits: Limits) -> Value:
    return checked(program, entry.payload, given, limits, entry.name, "invocation.trigger")


def select_entry(workflow: Workflow, name: str | None) -> TriggerEntry:
    """Return the entry whose payload binding is `name`, or without a name the only one."""
    names = ", ".join(entry.name for entry in workflow.triggers)
    if not workflow.triggers:
        raise WorkfileError("invocation.trigger", f"{workflow.name} has no trigger, so it takes no payload.")
    if name is None and len(workflow.triggers) == 1:
        return workflow.triggers[0]
    for entry in workflow.triggers:
        if entry.name == name:
            return entry
    problem = "has several trigger entries" if name is None else f"has no trigger entry {name}"
    raise WorkfileError("invocation.trigger", f"{workflow.name} {problem}. Choose one of: {names}.")


def passes_guard(program: Program, entry: TriggerEntry, inputs: Value, payload: Value) -> bool:
    """Evaluate the entry's `when`. Raises `Fault`."""
    scope = {"inputs": inputs, entry.name: payload}
    return entry.when is None or reveal(program.expression(entry.when)(scope)) is True


def checked_terms(program: Program, inputs: Value, entry: str | None = None, payload: Value = None) -> Terms:
    """Return the terms of a run that is asked for directly, or refuse it if they cannot be evaluated."""
    try:
        return terms_of(program, program.workflow, inputs, entry, payload)
    except Fault as fault:
        code = "invocation.inputs" if entry is None else "invocation.trigger"
        raise WorkfileError(code, fault.message) from None


def admitted_payload(
    program: Program, entry: TriggerEntry, inputs: Value, given: Value, limits: Limits
) -> Value:
    """Return the payload, once it has satisfied its type and the guard that the steps rely on."""
    payload = checked_payload(program, entry, given, limits)
    try:
        if passes_guard(program, entry, inputs, payload):
            return payload
    except Fault as fault:
        raise WorkfileError(
            "invocation.trigger", f"The guard of {entry.name} failed: {fault.message}"
        ) from None
    raise Suppressed("invocation.trigger", f"The payload does not pass the guard (when) of {entry.name}.")
