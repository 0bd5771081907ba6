"""A declared type as a JSON Schema, for readers outside the engine. `conform` remains the judge."""

from typing import Final

from msgspec import UNSET

from workfile_celery.plan import types
from workfile_celery.plan.canonical import declares_sensitive
from workfile_celery.plan.values import Value

_SCALARS: Final[dict[type, dict[str, Value]]] = {
    types.Never: {"not": {}},
    types.Null: {"type": "null"},
    types.Bool: {"type": "boolean"},
    types.Int: {"type": "integer"},
    types.Number: {"type": "number"},
    types.String: {"type": "string"},
    types.Timestamp: {"type": "string", "format": "date-time"},
    types.Duration: {"type": "string", "format": "duration"},
    types.Decimal: {"type": "string", "format": "decimal"},
    types.Uuid: {"type": "string", "format": "uuid"},
    types.Date: {"type": "string", "format": "date"},
    types.File: {"type": "string", "format": "file"},
    types.Json: {},
    types.Region: {},
    types.Anything: {"not": {"type": "null"}},
}


def schema_of(declared: types.Type) -> dict[str, Value]:
    match declared:
        case types.Enum(values=values):
            return {"type": "string", "enum": list(values)}
        case types.ListOf(item=item):
            return {"type": "array", "items": schema_of(item)}
        case types.MapOf(value=value):
            return {"type": "object", "additionalProperties": schema_of(value)}
        case types.Nullable(inner=inner):
            return {"anyOf": [schema_of(inner), {"type": "null"}]}
        case types.Either():
            return {"anyOf": [schema_of(option) for option in declared.options]}
        case types.Object():
            return _object(declared)
        case types.Refined(any_of=any_of, one_of=one_of):
            options = [schema_of(option) for option in any_of or one_of]
            shape = {"anyOf" if any_of else "oneOf": options} if options else schema_of(declared.inner)
            return shape | declared.rules
    return dict(_SCALARS[type(declared)])


def _object(declared: types.Object) -> dict[str, Value]:
    # Sorted, as in a plan that was read back from its canonical form.
    fields = dict(sorted(declared.fields.items()))
    schema: dict[str, Value] = {
        "type": "object",
        "properties": {name: _field(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required],
    }
    if declared.closed or declared.extra:
        schema["additionalProperties"] = schema_of(declared.extra) if declared.extra else False
    return schema


def _field(field: types.Field) -> dict[str, Value]:
    is_shown = field.default is not UNSET and not declares_sensitive(field.type)
    return schema_of(types.JSON if field.unchecked else field.type) | (
        {"default": field.default} if is_shown else {}
    )
