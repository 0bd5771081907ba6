"""Field declarations: workflow inputs, a state's `accepts` and an agent's `output`."""

from typing import Final

from msgspec import UNSET

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.tree import MapNode, Node, Scalar
from workfile_celery.formats.workfile.constraints import SHARED_KEYWORDS
from workfile_celery.formats.workfile.unit import Unit
from workfile_celery.plan import types
from workfile_celery.plan.types import Field, Type

_KEYS: Final = SHARED_KEYWORDS | {"type", "$ref", "required"}


def declared_fields(
    unit: Unit, node: Node | None, what: str, noun: str, *, binds: bool = False
) -> types.Object:
    fields = {}
    for key, declaration in unit.reader.entries(node, what):
        unit.reader.name(key, noun, binds=binds)
        fields[key.text] = field = _field(unit, key, declaration)
        unit.budget.admit(field, declaration)
    return types.Object(fields, closed=True)


def bound_types(unit: Unit, declared: types.Object) -> dict[str, Type]:
    """What inputs or `accepts` bind: null stands for a field that is absent and has no default."""
    return {
        name: unit.static(field.type)
        if field.required or field.default is not UNSET
        else types.nullable(unit.static(field.type))
        for name, field in declared.fields.items()
    }


def _field(unit: Unit, key: Scalar, node: Node) -> Field:
    reader, schemas = unit.reader, unit.schemas
    if not isinstance(node, MapNode):
        return Field(schemas.type_expression(node, "A field's type"))
    keys = reader.fields(node, "a field declaration", _KEYS)
    base = UNKNOWN
    if ("type" in keys) == ("$ref" in keys):
        reader.fault(key, "A field declaration needs exactly one of `type` and `$ref`.")
    else:
        base = (
            schemas.reference(keys["$ref"])
            if "$ref" in keys
            else schemas.type_expression(keys["type"], "`type`")
        )
    declared, default = schemas.constraints.apply(base, keys)
    required = reader.boolean(keys.get("required"), "`required`")
    if required and "default" in keys:
        message = "A field cannot be `required` and have a `default`."
        reader.fault(keys["default"], message, "Remove one: a field with a default is always there.")
    # An unreadable `required` must not also be reported as a null wherever the field is read.
    return Field(UNKNOWN if required is None and "required" in keys else declared, bool(required), default)
