"""A workflow's deployment inputs, with each reference read as the type that the workflow declares there."""

from contextlib import suppress
from pathlib import Path
from typing import Final

from workfile_celery.errors import WorkfileError
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan import types
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.values import Fault, Value
from workfile_celery.plan.workflow import Workflow
from workfile_celery.project.references import Reference, as_reference, member_type, parse

_CODE: Final = "invocation.inputs"


def read_input(workflow: Workflow, name: str, written: Value, root: Path) -> Value:
    """Return the input's plain value. A refusal names the variable or file, and never quotes its text."""
    used: list[Reference] = []

    def read(value: Value, expected: types.Type, place: str) -> Value:
        if isinstance(value, list):
            return [read(item, member_type(expected, ""), f"{place}[{n}]") for n, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if value.keys() == {"literal"} and as_reference(value["literal"]):
            return value["literal"]
        reference = as_reference(value)
        if reference is None or _declares(expected, reference.source):
            return {
                key: read(part, member_type(expected, key), f"{place}.{key}") for key, part in value.items()
            }
        used.append(reference)
        try:
            return _parse(reference.text(root, f"{workflow.name}: {place}", _CODE), expected)
        except WorkfileError as refusal:
            if not isinstance(_non_null(expected), types.Json | types.MapOf):
                raise
            advice = f"If you mean the map itself, write {{ literal = {{ {reference.source} = ... }} }}."
            raise WorkfileError(_CODE, f"{refusal.message} {advice}") from None

    field = workflow.inputs.fields.get(name)
    if field is None and not workflow.open_input:
        # That it is not declared is the fault to report.
        return written
    value = read(written, types.erase(field.type) if field else types.JSON, f"inputs.{name}")
    if used and field:
        try:
            conformer(field.type)(value)
        except Mismatch as mismatch:
            problem = mismatch.describe(f"inputs.{name}")
            origin = f"It is read from {' and '.join(map(str, used))}."
            message = f"{workflow.name}: {problem}{'' if problem.endswith('?') else '.'} {origin}"
            raise WorkfileError(_CODE, message) from None
    return value


def _non_null(expected: types.Type) -> types.Type:
    return expected.inner if isinstance(expected, types.Nullable) else expected


def _declares(expected: types.Type, member: str) -> bool:
    """An object that has a member `env` or `file` of its own is written just as a reference is."""
    declared = _non_null(expected)
    return isinstance(declared, types.Object) and member in declared.fields


def _parse(text: str, expected: types.Type) -> Value:
    """Where any JSON will do, text is JSON if it can be, as it is for `workfile run -i`."""
    if isinstance(_non_null(expected), types.Json | types.Anything | types.Either):
        with suppress(ValueError, RecursionError, Fault, Mismatch):
            value = strict_json(text)
            conformer(expected)(value)
            return value
    return parse(text, expected)
