"""The pieces from which the editor's schema is built, in the JSON Schema draft that editors know best."""

from collections.abc import Iterable, Mapping
from typing import Final, TypeAlias

from workfile_celery.plan.values import Value

Schema: TypeAlias = dict[str, Value]

ANY: Final[Schema] = {}
TEXT: Final[Schema] = {"type": "string"}
FLAG: Final[Schema] = {"type": "boolean"}
COUNT: Final[Schema] = {"type": "integer", "minimum": 1}
MAP: Final[Schema] = {"type": "object"}
CONDITION: Final[Schema] = {"type": ["string", "boolean"]}
DURATION: Final[Schema] = {"type": "string", "examples": ["30s", "5m", "1h", "7d"]}
EXPRESSION: Final[Schema] = {
    "type": "string",
    "pattern": r"\{\{",
    "patternErrorMessage": "Not an expression.",
}


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def about(text: str, schema: Schema = ANY) -> Schema:
    # This draft ignores whatever stands beside a reference.
    described = {"allOf": [schema]} if "$ref" in schema else schema
    return described | {"description": text} if text else schema


def one_of(*choices: str) -> Schema:
    return {"enum": list(choices)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def map_of(member: Schema) -> Schema:
    return {"type": "object", "additionalProperties": member}


def one_or_many(item: Schema) -> Schema:
    return {"if": {"type": "array"}, "then": {"items": item}, "else": item}


def closed(
    members: Mapping[str, Schema], required: Iterable[str] = (), *, extensions: bool = False
) -> Schema:
    schema: Schema = {"type": "object", "properties": dict(members), "additionalProperties": False}
    if names := list(required):
        schema["required"] = names
    return schema | {"patternProperties": {"^x-": ANY}} if extensions else schema


def when_it_has(key: str, schema: Schema) -> Schema:
    return {"if": {"type": "object", "required": [key]}, "then": schema}
