"""The schema dialect: the subset of JSON Schema that gives a type."""

from collections.abc import Mapping
from typing import Final

from msgspec import UNSET

from workfile_celery.expressions.relations import UNKNOWN, static
from workfile_celery.formats.budget import Budget
from workfile_celery.formats.diagnostics import REFERENCE, SYNTAX, quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, text_of
from workfile_celery.formats.workfile.constraints import SHARED_KEYWORDS, Constraints
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.formats.workfile.type_syntax import (
    JSON_SCHEMA_SCALARS,
    SCALARS,
    UNRESERVED_SCALARS,
    MalformedType,
    parse_type,
)
from workfile_celery.plan import types
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import Field, Type
from workfile_celery.plan.values import Value

_KINDS: Final = (*JSON_SCHEMA_SCALARS, "null", "object", "array")
_KIND_OF_KEYWORD: Final = {
    "properties": "object",
    "required": "object",
    "additionalProperties": "object",
    "items": "array",
}
_KEYWORDS: Final = SHARED_KEYWORDS | {*_KIND_OF_KEYWORD, "type", "$ref", "anyOf", "oneOf", "title"}
# Schemas and type expressions have different words for the same things.
_AS_SCHEMA: Final = {
    "int": "type: integer",
    "bool": "type: boolean",
    "list": "type: array",
    "map": "type: object",
    "timestamp": "type: string, format: date-time",
    "duration": "type: string, format: duration",
    **{name: f"type: string, format: {name}" for name in UNRESERVED_SCALARS},
}
_AS_TYPE: Final = {
    "integer": "int",
    "boolean": "bool",
    "float": "number",
    "str": "string",
    "array": "list[json]",
    "object": "map[json]",
    "any": "json",
    "datetime": "timestamp",
}
_PREFIX: Final = "#/schemas/"


class Schemas:
    """The named schemas of one file. Each is built once, when it is first needed."""

    def __init__(self, node: Node | None, reader: Reader, budget: Budget, limits: Limits) -> None:
        self.constraints = Constraints(reader, budget)
        self._reader = reader
        self._budget = budget
        self._max_depth = limits.definition_depth
        self._depth = 0
        entries = reader.entries(node, "`schemas`")
        self._sources = {key.text: schema for key, schema in entries}
        self._unreadable = node is not None and not isinstance(node, MapNode)
        # None while a schema is being built.
        self._built: dict[str, Type | None] = {}
        for key, _ in entries:
            reader.name(key, "a schema name")
            self._build(key.text)

    def reference(self, node: Node) -> Type:
        """The type that the value of a `$ref` names."""
        text = self._reader.string(node, "`$ref`")
        if text is None or not isinstance(node, Scalar):
            return UNKNOWN
        name = text.removeprefix(_PREFIX)
        if name not in self._sources and any(sign in name for sign in "/#.:"):
            message = f"{quote(text)} is not a schema of this file, and `$ref` reaches no further."
            self._reader.reporter.add(REFERENCE, node, message, f"Write `Name` or `{_PREFIX}Name`.")
            return UNKNOWN
        return self._named(node, name, len(text) - len(name), "schema", did_you_mean(name, self._sources))

    def type_expression(self, node: Node, what: str) -> Type:
        if self._reader.text(node, what) is None or not isinstance(node, Scalar):
            return UNKNOWN

        def named(name: str, offset: int) -> Type:
            help = None
            if name not in self._sources:
                if name in UNRESERVED_SCALARS:
                    return UNRESERVED_SCALARS[name]
                help = did_you_mean(name, (*SCALARS, *UNRESERVED_SCALARS, *self._sources))
                help = f"Write `{_AS_TYPE[name]}`." if name in _AS_TYPE else help
            return self._named(node, name, offset, "type or schema", help)

        try:
            return parse_type(node.text, named, self._max_depth)
        except MalformedType as error:
            self._reader.reporter.add_within(SYNTAX, node, error.offset, len(node.text), error.message)
            return UNKNOWN

    def schema(self, node: Node) -> tuple[Type, Value]:
        """The type of one schema node, and its default or UNSET."""
        if isinstance(node, Scalar) and isinstance(node.value, bool):
            return types.JSON if node.value else types.NEVER, UNSET
        if not isinstance(node, MapNode):
            help = (
                f"Write `{{type: {node.text}}}`."
                if isinstance(node, Scalar) and node.text in _KINDS
                else None
            )
            self._reader.fault(node, "A schema must be a map of keywords.", help)
            return UNKNOWN, UNSET
        if self._depth > self._max_depth:
            self._budget.refuse_depth(node)
        self._depth += 1
        if "defined_by" in node.members:
            message = (
                "`defined_by` belongs to connector manifests, and a Workfile's schema cannot declare it."
            )
            self._reader.fault(node.keys["defined_by"], message)
        keys = self._reader.fields(node, "a schema", _KEYWORDS | {"defined_by"})
        self._reader.string(keys.get("title"), "`title`")
        base = self._base(keys)
        for keyword in ("anyOf", "oneOf"):
            if keyword in keys:
                base = self._alternatives(base, keyword, keys[keyword])
        self._depth -= 1
        self._budget.admit(base, node)
        return self.constraints.apply(base, keys, any_kind=True)

    def _named(self, node: Scalar, name: str, offset: int, noun: str, help: str | None) -> Type:
        if name not in self._sources:
            if not self._unreadable:
                message = f"There is no {noun} {quote(name)}."
                self._reader.reporter.add_within(REFERENCE, node, offset, offset + len(name), message, help)
            return UNKNOWN
        built = self._build(name)
        if built is None:
            message = f"The schema `{name}` refers to itself, and schemas cannot have cycles."
            self._reader.fault(node, message, "Leave the recursive part untyped: `{}` is `json`.")
        return built or UNKNOWN

    def _build(self, name: str) -> Type | None:
        if name not in self._built:
            self._built[name] = None
            built, _ = self.schema(self._sources[name])
            if not _is_object(built):
                message = f"The schema `{name}` must be an object type, not {types.describe(built)}."
                self._reader.fault(self._sources[name], message, "Give it `type: object` and `properties`.")
                built = UNKNOWN
            self._built[name] = built
        return self._built[name]

    def _base(self, keys: Mapping[str, Node]) -> Type:
        structural = [keyword for keyword in _KIND_OF_KEYWORD if keyword in keys]
        if "$ref" in keys:
            for keyword in structural + ["type"] * (text_of(keys.get("type")) != "object" and "type" in keys):
                self._reader.fault(
                    keys[keyword], f"`{keyword}` cannot stand beside `$ref`, which gives the type."
                )
            return self.reference(keys["$ref"])
        implied = sorted({_KIND_OF_KEYWORD[keyword] for keyword in structural})
        kinds = self._kinds(keys["type"]) if "type" in keys else implied
        if kinds is None:
            return UNKNOWN
        for keyword in structural:
            if _KIND_OF_KEYWORD[keyword] not in kinds:
                message = f"`{keyword}` applies only to `type: {_KIND_OF_KEYWORD[keyword]}`."
                self._reader.fault(keys[keyword], message)
        options = [self._of_kind(kind, keys) for kind in kinds if kind != "null"]
        if len(options) > 1:
            return self._union([*options, types.NULL] if "null" in kinds else options, "anyOf")
        if "null" in kinds:
            return types.nullable(options[0]) if options else types.NULL
        return options[0] if options else types.JSON

    def _kinds(self, node: Node) -> list[str] | None:
        written = node.items if isinstance(node, ListNode) else [node]
        kinds = [kind.text if isinstance(kind, Scalar) else "" for kind in written]
        for at, kind in zip(written, kinds, strict=True):
            if kind not in _KINDS:
                help = f"In a schema, write `{_AS_SCHEMA[kind]}`." if kind in _AS_SCHEMA else None
                help = f"Write `$ref: {kind}`." if kind in self._sources else help
                self._reader.fault(
                    at, "This is not a type of JSON Schema.", help or did_you_mean(kind, _KINDS)
                )
        if not kinds:
            self._reader.fault(node, "`type` needs at least one type.")
        return sorted(set(kinds)) if kinds and set(kinds) <= set(_KINDS) else None

    def _of_kind(self, kind: str, keys: Mapping[str, Node]) -> Type:
        if kind == "array":
            return types.ListOf(self.schema(keys["items"])[0] if "items" in keys else types.JSON)
        return self._object(keys) if kind == "object" else JSON_SCHEMA_SCALARS[kind]

    def _object(self, keys: Mapping[str, Node]) -> Type:
        reader = self._reader
        extra = self.schema(keys["additionalProperties"])[0] if "additionalProperties" in keys else None
        closed = extra is types.NEVER
        required = self._required(keys.get("required"))
        fields = {}
        for key, node in reader.entries(keys.get("properties"), "`properties`"):
            declared, default = self.schema(node)
            if key.text in required and default is not UNSET:
                message = f"{quote(key.text)} is required, so its default would never be used."
                reader.fault(required[key.text], message, "Remove it from `required`, or remove the default.")
            fields[key.text] = Field(declared, key.text in required, default)
        if "properties" in keys and not isinstance(keys["properties"], MapNode):
            return UNKNOWN
        for name in sorted(required.keys() - fields.keys()):
            if closed:
                message = f"{quote(name)} is required, but is not among the `properties`."
                reader.fault(required[name], message, did_you_mean(name, fields))
            fields[name] = Field(UNKNOWN if closed else extra or types.JSON, required=True)
        if extra is not None and not closed and not fields:
            return types.MapOf(extra)
        return types.Object(fields, closed, None if closed else extra)

    def _required(self, node: Node | None) -> dict[str, Node]:
        if isinstance(node, Scalar) and isinstance(node.value, bool):
            help = "List the property's name under `required` in the object that holds it."
            self._reader.fault(node, "In a schema, `required` is a list of names.", help)
            return {}
        items = self._reader.items(node, "`required`") or []
        return {name: at for at in items if (name := self._reader.string(at, "A required name")) is not None}

    def _alternatives(self, base: Type, keyword: str, node: Node) -> Type:
        written = self._reader.items(node, f"`{keyword}`")
        if written == []:
            self._reader.fault(node, f"`{keyword}` needs at least one schema.")
        options = [self.schema(option)[0] for option in written or []]
        if not options or base is UNKNOWN or any(option is UNKNOWN for option in options):
            return UNKNOWN
        self._budget.spend(tuple(options), node)
        return self._union(options, keyword, None if base is types.JSON else base)

    def _union(self, options: list[Type], keyword: str, base: Type | None = None) -> Type:
        if base is not None:
            listed = tuple(options)
            return (
                types.Refined(base, any_of=listed)
                if keyword == "anyOf"
                else types.Refined(base, one_of=listed)
            )
        if any(option is UNKNOWN for option in options):
            return UNKNOWN
        present = [option for option in options if not isinstance(option, types.Null)]
        if len(present) == 1 and not types.admits_null(present[0]):
            return types.nullable(present[0]) if len(options) > 1 else present[0]
        return types.union(options, exactly_one=keyword == "oneOf")


def _is_object(declared: Type) -> bool:
    if declared is UNKNOWN or isinstance(static(declared), types.Object | types.MapOf):
        return True
    if not isinstance(declared, types.Refined):
        return False
    options = declared.any_of or declared.one_of
    return all(map(_is_object, options)) if options else _is_object(declared.inner)
