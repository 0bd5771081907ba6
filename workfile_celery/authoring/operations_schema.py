"""The arguments of a project's actions and triggers, as an author may write them."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from workfile_celery.authoring.schema_parts import EXPRESSION, TEXT, Schema, about
from workfile_celery.plan import types
from workfile_celery.plan.json_schema import schema_of
from workfile_celery.plan.manifest import ActionManifest, TriggerManifest
from workfile_celery.project import Project
from workfile_celery.project.describe import OperationDescription, describe_connectors


@dataclass(frozen=True)
class Operation:
    manifest: ActionManifest | TriggerManifest
    arguments: Schema
    connections: list[str]


def operations(project: Project) -> Iterator[Operation]:
    for connector in describe_connectors(project):
        name = connector.manifest.name
        connections = [each.name for each in project.catalog.connections() if each.connector == name]
        for described in connector.operations:
            short_name = described.name.partition(".")[2]
            manifest = connector.manifest.actions.get(short_name) or connector.manifest.triggers[short_name]
            yield Operation(manifest, _arguments(manifest, described), connections)


def _arguments(manifest: ActionManifest | TriggerManifest, described: OperationDescription) -> Schema:
    declared = manifest.input if isinstance(manifest, ActionManifest) else manifest.config
    result = manifest.output if isinstance(manifest, ActionManifest) else manifest.payload
    typed = schema_of(declared)["properties"]
    members = {}
    # The step's `idempotency_key` supplies this one.
    supplied = manifest.idempotency_input if isinstance(manifest, ActionManifest) else None
    fields = [field for field in described.fields if field.name != supplied]
    for field in fields:
        literal = _with_expressions_inside(typed[field.name])
        written = literal if field.literal else _or_expression(literal)
        members[field.name] = about(f"{field.description} ({field.type})".strip(), written)
    if _has_schema_region(declared) or _has_schema_region(result):
        members["schema"] = about("The type of the data, such as `Order` or `list[Order]`.", TEXT)
    required = [field.name for field in fields if field.required]
    schema: Schema = {
        "type": "object" if required else ["object", "null"],
        "properties": members,
        "required": required,
        "additionalProperties": declared.extra is not None,
    }
    return about("\n\n".join(filter(None, (described.description, f"Gives {described.result}"))), schema)


def _has_schema_region(declared: types.Type) -> bool:
    return msgspec.json.encode(types.Region(types.SCHEMA_REGION)) in msgspec.json.encode(declared)


def _or_expression(schema: Schema) -> Schema:
    return {"anyOf": [schema, EXPRESSION]} if schema and schema != {"type": "string"} else schema


def _with_expressions_inside(schema: Schema) -> Schema:
    """Formats go too: editors know a duration only as ISO 8601."""
    relaxed = {key: value for key, value in schema.items() if key not in ("format", "anyOf", "oneOf")}
    if schema.get("format") == "decimal":
        relaxed["type"] = ["string", "number"]
    if options := schema.get("anyOf", schema.get("oneOf")):
        relaxed["anyOf"] = [_with_expressions_inside(option) for option in options]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            relaxed[key] = _or_expression(_with_expressions_inside(schema[key]))
    if "properties" in schema:
        members = schema["properties"].items()
        relaxed["properties"] = {
            name: _or_expression(_with_expressions_inside(each)) for name, each in members
        }
    return relaxed
