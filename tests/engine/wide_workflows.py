"""Random well-typed workflows with unions, mixed literals, open schemas and the built-in connectors."""

import functools
import json
import tempfile
from pathlib import Path

from tests.engine.workflows import Writer
from tests.support.catalog import MemoryCatalog
from tests.support.samples import sample
from tests.support.world import CATALOG
from workfile_celery.plan import types
from workfile_celery.project import load_project
from workfile_celery.project.describe import describe_connectors

_INT, _STRING = {"type": "integer"}, {"type": "string"}


def _object(required, **properties):
    return {"type": "object", "required": required.split(), "properties": properties}


_SCHEMAS = {
    "Line": _object("sku count", sku=_STRING, count=_INT),
    "Fee": _object("fee", fee=_INT, note=_STRING),
    "Exact": _object("sku", sku=_STRING, count=_INT, note=_STRING) | {"additionalProperties": False},
    "File": _object("filename content", filename=_STRING, content=_STRING),
    "Mixed": _object(
        "id to item",
        id={"type": ["string", "integer"]},
        ref={"type": ["string", "integer"]},
        to={"anyOf": [_STRING, {"type": "array", "items": _STRING}]},
        item={"anyOf": [{"$ref": "Line"}, {"$ref": "Fee"}]},
    ),
}
_INPUTS = {name.lower(): {"$ref": name, "required": True} for name in _SCHEMAS}
_INPUTS |= {"at": {"type": "timestamp", "required": True}, "label": "string"}
_INPUTS |= {"document": {"type": "file", "required": True}}
_CALLEE = {
    "schemas": _SCHEMAS,
    "inputs": {name: _INPUTS[name] for name in ("exact", "mixed")},
    "steps": [{"kept": {"wf.value": "{{ inputs.mixed.item }}", "when": "len(inputs.mixed.to) > 1"}}],
    "outputs": {"total": "{{ (kept.count ?? 0) % 5 + (inputs.exact.count ?? 0) % 5 }}"},
}
# In these, `#` stands for an int, `$` for a string and `~` for a bool.
_FORMS = {
    "int": [
        "((~ ? inputs.line : inputs.fee).count ?? #) % 7",
        "((~ ? inputs.fee : {fee: #, count: #}).count ?? 0) % 7",
        "(inputs.mixed.item.fee ?? #) % 7",
        "len(inputs.mixed.to)",
        "len([#, $, ~, inputs.at])",
        "merge(inputs.fee, {count: #}).count",
        "(merge(inputs.line, inputs.exact).count ?? 0) % 7",
        "sum([inputs.line, inputs.fee].filter(y, y.fee != null).map(y, y.fee % 7))",
        "sum([{id: #, count: #}, {id: $, count: #}].map(y, y.count))",
        "len(values(inputs.line))",
    ],
    "string": [
        "string(inputs.mixed.id)",
        "string(inputs.mixed.ref ?? #)",
        "join(flatten([inputs.mixed.to]), $)",
        "join([#, $].map(y, string(y)), '')",
        "((~ ? inputs.line : inputs.fee).note ?? $)",
        "(inputs.mixed.item.sku ?? $)",
        "string(inputs.line[$] ?? '')",
        "string(max([inputs.at, run.started_at]))",
        "to_json(merge({sku: #}, inputs.fee))",
    ],
    "bool": ["(inputs.mixed.id == #)", "(# in [#, $])", "(inputs.mixed.item.note != null)"],
}
_KINDS = {"#": "int", "$": "string", "~": "bool"}
_SCALARS = {types.Int: "int", types.Number: "int", types.String: "string", types.Bool: "bool"}


@functools.cache
def built_in_connectors():
    with tempfile.TemporaryDirectory() as folder:
        return {each.manifest.name: each.manifest for each in describe_connectors(load_project(Path(folder)))}


def wide_catalog():
    return MemoryCatalog(CATALOG.manifests | built_in_connectors())


def built_in_actions():
    return [action for connector in built_in_connectors().values() for action in connector.actions.values()]


class WideWriter(Writer):
    def __init__(self, rng):
        super().__init__(rng, {"callee.yaml": json.dumps(_CALLEE)}, calls=0)

    def read(self, place, wanted):
        if "inputs" not in place.names or self.chance(0.7):
            return super().read(place, wanted)
        plain = functools.partial(Writer.read, self, place)
        form = self.rng.choice(_FORMS[wanted])
        return "(" + "".join(plain(_KINDS[sign]) if sign in _KINDS else sign for sign in form) + ")"

    def given(self, place, declared):
        """A value, as it is written in a file, for a type in a manifest."""
        match declared:
            case types.Refined() if declared.rules:
                return sample(self.rng, declared)
            case types.Refined(any_of=options) if options:
                ready = [
                    f"{{{{ inputs.mixed.{name} }}}}"
                    for name, other in (("id", types.INT), ("to", types.ListOf(types.STRING)))
                    if types.STRING in options and other in options
                ]
                return self.rng.choice([*ready, self.given(place, self.rng.choice(options))])
            case types.Refined() | types.Nullable():
                return self.given(place, declared.inner)
            case types.ListOf():
                return [self.given(place, declared.item) for _ in range(self.rng.randint(1, 2))]
            case types.MapOf(value=types.String() | types.Json()) if self.chance(0.4):
                return "{{ inputs.file }}"
            case types.MapOf():
                return {key: self.given(place, declared.value) for key in ("a", "b")}
            case types.Object(fields={"filename": _, "content": _}) if self.chance(0.5):
                return "{{ inputs.file }}"
            case types.Object():
                return self.members(place, declared)
            case types.Json() | types.Region():
                return [self.value(place, "int"), "{{ inputs.mixed }}"]
            case types.File():
                return "{{ inputs.document }}"
            case types.Timestamp():
                return "{{ inputs.at }}"
        if type(declared) in _SCALARS:
            return self.value(place, _SCALARS[type(declared)])
        return sample(self.rng, declared)

    def members(self, place, declared, literals=()):
        written = {}
        for name, field in declared.fields.items():
            if name in literals:
                written |= {name: sample(self.rng, field.type)} if field.required else {}
            elif field.type == types.nullable(types.STRING) and field == types.Field(field.type):
                written |= {name: "{{ inputs.label }}"} if self.chance(0.3) else {}
            elif field.required or self.chance(0.4):
                written[name] = self.given(place, field.type)
        return written

    def step(self, place, name):
        if self.chance(0.55):
            return super().step(place, name)
        kinds = [self.built_in] * 3 + [self.mixed_loop, self.joined, self.guarded]
        return self.rng.choice(kinds + [self.call] * (not place.reads_only))(place, name)

    def built_in(self, place, name):
        # Half of them have a union among their arguments.
        actions = [action for action in built_in_actions() if action.effect == "read" or not place.reads_only]
        unions = [
            action for action in actions if " or " in "".join(map(_written, action.input.fields.values()))
        ]
        action = self.rng.choice(unions if self.chance(0.5) else actions)
        return self.use(place, name, action), _kind(action.output)

    def use(self, place, name, action):
        arguments = self.members(place, action.input, action.literal_inputs)
        body = {action.name: arguments}
        if action.idempotency == "keyed":
            arguments.pop(action.idempotency_input, None)
            body["idempotency_key"] = f"'{name}'"
        return body

    def mixed_loop(self, place, name):
        item, items = f"{name}_item", [self.value(place, "int"), "text", "{{ inputs.mixed.id }}"]
        steps = [{"text": f"item {{{{ {item} }}}}"}]
        return {"wf.for_each": items, "as": item, "steps": steps}, {"count": "int"}

    def joined(self, place, name):
        cases = {"true": [{"item": "{{ inputs.line }}"}], "false": [{"item": "{{ inputs.fee }}"}]}
        kind = {"item": {"sku": "string?", "note": "string?"}}
        return {"wf.route": self.expr(place, "bool"), "cases": cases}, kind

    def guarded(self, place, name):
        """A guard that divides by zero for some inputs, after it has ruled out a null."""
        arms = [{"when": "true", "steps": [{"size": "{{ len(inputs.label) }}"}]}]
        guard = "inputs.label != null && 1 / len(inputs.line.sku) > 0"
        handler = {"steps": [{"shout": "{{ upper(inputs.label) }}"}], "then": "continue"}
        inner = {"inner": {"wf.choose": arms, "when": guard, "on_fail": handler}}
        return {"wf.choose": [{"when": "true", "steps": [inner]}]}, {"inner": {"size": "int?"}}

    def call(self, place, name):
        parts = {
            "id": self.value(place, "int"),
            "ref": "{{ inputs.maybe }}",
            "to": [self.value(place, "string")],
        }
        item = self.rng.choice(["{{ inputs.fee }}", "{{ inputs.mixed.item }}", {"sku": "a", "count": 1}])
        mixed = self.rng.choice(["{{ inputs.mixed }}", parts | {"item": item}])
        exact = self.rng.choice(["{{ inputs.line }}", "{{ inputs.flag ? inputs.line : inputs.exact }}"])
        return {"wf.call": "./callee.yaml", "with": {"exact": exact, "mixed": mixed}}, {"total": "int"}

    def workflow(self):
        document = json.loads(super().workflow())
        document["schemas"] |= _SCHEMAS
        document["inputs"] |= _INPUTS
        return json.dumps(document)


def _written(field):
    return types.describe(field.type)


def _kind(output):
    """The scalars of an action's result, as the writer describes a binding."""
    fields = output.fields if isinstance(output, types.Object) else {}
    return {
        name: types.describe(field.type)
        for name, field in fields.items()
        if field.required and name.isidentifier() and field.type in (types.INT, types.STRING, types.BOOL)
    }
