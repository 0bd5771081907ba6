"""Form controls for a declared type, and the value that they hold once filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final, Literal, TypeAlias

from msgspec import UNSET

from workfile_celery.formats.workfile.type_syntax import JSON_SCHEMA_SCALARS
from workfile_celery.formats.yaml import load_data
from workfile_celery.plan import types
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value
from workfile_celery.plan.workflow import Workflow
from workfile_celery.server.dashboard.display import inline

Widget: TypeAlias = Literal["group", "choice", "text", "code", "date", "number", "json"]

_DEEPEST_GROUP: Final = 3
_EXAMPLES: Final[dict[type, str]] = {
    types.Timestamp: "2026-01-31T09:00:00Z",
    types.Duration: "1h30m",
    types.Decimal: "0.00",
    types.Uuid: "123e4567-e89b-12d3-a456-426614174000",
    types.Date: "2026-01-31",
    types.ListOf: "[]",
    types.MapOf: "{}",
    types.Object: "{}",
}


@dataclass(frozen=True)
class Control:
    """`name` is the form's name for it.

    A `text` is taken as typed, a `code` or `date` is trimmed, and a `number` or `json` is parsed.
    """

    name: str
    label: str
    widget: Widget
    hint: str
    required: bool
    nullable: bool
    sensitive: bool
    placeholder: str = ""
    # From the text of each option to its value.
    choices: dict[str, Value] = field(default_factory=dict)
    members: tuple["Control", ...] = ()
    fills_blanks: bool = True


def control_for(name: str, declared: Type) -> Control:
    return _control(name, name, types.Field(declared, required=True), 0, sensitive=False)


def inputs_control(workflow: Workflow) -> Control:
    """Any input may be left out, since a deployment or an earlier run may supply it."""
    declared = _described(workflow.input_schema, 0) if workflow.input_schema else workflow.inputs
    control = control_for("inputs", declared)
    if not control.members and (workflow.open_input or not workflow.inputs.closed):
        return replace(control_for("inputs", types.JSON), required=False)
    return replace(control, fills_blanks=False)


def _described(schema: Value, depth: int) -> Type:
    """As much of a JSON Schema as a form can show. The schema itself does the checking."""
    kind = schema.get("type") if isinstance(schema, dict) and depth <= _DEEPEST_GROUP else ""
    if kind in ("object", None) and isinstance(schema.get("properties"), dict):
        required = schema.get("required", ())
        members = schema["properties"].items()
        return types.Object(
            {n: types.Field(_described(each, depth + 1), n in required) for n, each in members}
        )
    if kind in ("string", None) and schema.get("enum") and all(isinstance(v, str) for v in schema["enum"]):
        return types.Enum(tuple(schema["enum"]))
    return JSON_SCHEMA_SCALARS.get(kind, types.JSON) if isinstance(kind, str) else types.JSON


def _control(name: str, label: str, member: types.Field, depth: int, *, sensitive: bool) -> Control:
    inner = member.type
    rules: dict[str, Value] = {}
    while isinstance(inner, types.Refined | types.Nullable):
        if isinstance(inner, types.Refined):
            sensitive, rules = sensitive or inner.sensitive, rules | inner.rules
        inner = inner.inner
    widget: Widget = "json"
    choices: dict[str, Value] = {}
    members: tuple[Control, ...] = ()
    match inner:
        case types.Object() if (inner.fields or inner.closed) and depth < _DEEPEST_GROUP:
            widget = "group"
            members = tuple(
                _control(f"{name}/{_segment(key)}", key, each, depth + 1, sensitive=sensitive)
                for key, each in sorted(inner.fields.items(), key=lambda pair: not pair[1].required)
            )
        case types.Bool():
            widget, choices = "choice", {"true": True, "false": False}
        case types.Enum():
            widget, choices = "choice", {value or '""': value for value in inner.values}
        case types.String() | types.Timestamp() | types.Duration():
            widget = "text"
        case types.Decimal() | types.Uuid():
            widget = "code"
        case types.Date():
            widget = "date"
        case types.Int() | types.Number():
            widget = "number"
    placeholder = _EXAMPLES.get(type(inner), "")
    if member.default is not UNSET and not sensitive:
        placeholder = member.default if isinstance(member.default, str) else inline(member.default)
    kind = "object" if widget == "group" else types.describe(member.type)
    hint = ", ".join([kind, *(f"{rule} {inline(bound)}" for rule, bound in rules.items())])
    if widget == "date" and member.default is not UNSET and not sensitive:
        # A date's field shows no placeholder.
        hint += f", default {placeholder}"
    required, nullable = member.required and member.default is UNSET, types.admits_null(member.type)
    return Control(name, label, widget, hint, required, nullable, sensitive, placeholder, choices, members)


def _segment(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def value_of(control: Control, form: Mapping[str, str], limits: Limits, before: Value = None) -> Value:
    """UNSET if it was left empty. In a group, the members that were left empty keep what they had `before`.

    JSON given for a whole group takes the place of its members.
    """
    text = form.get(control.name, "")
    if control.widget == "text":
        return text or UNSET
    if control.widget in ("code", "date"):
        return text.strip() or UNSET
    if control.widget == "choice":
        return control.choices.get(text, text or UNSET)
    if text.strip():
        return load_data(text, control.name.replace("/", "."), limits, "json")
    kept = before if isinstance(before, dict) else _required_blanks(control)
    values = {each.label: value_of(each, form, limits, kept.get(each.label)) for each in control.members}
    given = {label: value for label, value in values.items() if value is not UNSET}
    return kept | given if given else UNSET


def filled_in(control: Control, form: Mapping[str, str], limits: Limits) -> Value:
    """The value of a control that cannot be left out."""
    value = value_of(control, form, limits)
    if value is not UNSET:
        return value
    return _required_blanks(control) if control.widget == "group" else None


def _required_blanks(group: Control) -> dict[str, Value]:
    """What an empty control stands for, where its member must be there. Others are left to be refused."""
    return {
        member.label: None if member.nullable else _required_blanks(member)
        for member in group.members
        if group.fills_blanks and member.required and (member.nullable or member.widget == "group")
    }
