"""A trigger and its configuration, as trigger entries, `wf.wait_for` and states all write it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import UNSET

from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.relations import UNKNOWN, member_type, non_null, outline
from workfile_celery.formats.diagnostics import REFERENCE, UNSUPPORTED_FEATURE, quote
from workfile_celery.formats.tree import MapNode, Node, Scalar, is_null, scalars
from workfile_celery.formats.workfile.operations import Use, operation_keys, resolve_trigger, use_operation
from workfile_celery.formats.workfile.reader import NAME, has_expression
from workfile_celery.formats.workfile.scope import Scope
from workfile_celery.formats.workfile.values import FAULTY, Values
from workfile_celery.plan import nodes, types
from workfile_celery.plan.expressions import Cast, Const, Expr
from workfile_celery.plan.manifest import TriggerManifest
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import Type


@dataclass(frozen=True)
class Source:
    key: Scalar
    manifest: TriggerManifest
    use: Use


def read_source(scope: Scope, node: MapNode, what: str, selector: Node | None) -> Source | None:
    """The one trigger operation among the keys of `node`."""
    unit = scope.unit
    keys = operation_keys(node)
    if len(keys) != 1:
        message = f"{what} needs exactly one trigger, such as `event.received`."
        unit.reader.fault(keys[1] if keys else node, message)
        return None
    [key] = keys
    config = node.members[key.text]
    manifest = resolve_trigger(unit, key)
    values = Values(unit, _only_inputs(scope.env, config, manifest.binding if manifest else None))
    if not isinstance(config, MapNode) and not is_null(config):
        unit.reader.fault(config, "A trigger's configuration is a map, or null if there is none.")
        return None
    if manifest is None:
        values.value(config)
        return None
    given = config if isinstance(config, MapNode) else None
    return Source(key, manifest, use_operation(values, manifest, key, given, selector))


def _only_inputs(env: Environment, config: Node, payload_name: str | None) -> Environment:
    narrow = Environment().bind("inputs", env.lookup("inputs") or UNKNOWN)
    for name in {word for scalar in scalars(config) for word in NAME.findall(scalar.text)}:
        if name != "inputs" and (name == payload_name or env.lookup(name) or env.explanation(name)):
            narrow = narrow.explain(
                name, f"`{name}` is out of reach: a trigger's configuration sees only `inputs`"
            )
    return narrow


def read_subscription(
    scope: Scope, node: MapNode, keys: Mapping[str, Node], what: str
) -> tuple[nodes.Subscription, Type]:
    """`node` holds the trigger, and `keys` the rest. The type is the payload's static type."""
    source = read_source(scope, node, what, keys.get("connection"))
    payload = source.use.result if source else UNKNOWN
    static = scope.unit.static(payload)
    match = {
        path.text: _matched(scope, value, _path_type(scope, path, static))
        for path, value in scope.unit.reader.entries(keys.get("match"), "`match`")
    }
    subscription = nodes.Subscription(
        event_name=_event_name(scope, source, node) if source else FAULTY.expr,
        payload=payload,
        match=match,
        lookback=scope.optional_duration(keys.get("lookback"), "`lookback`"),
        connection=source.use.connection if source else None,
    )
    return subscription, static


def _event_name(scope: Scope, source: Source, node: MapNode) -> Expr:
    manifest, config, reporter = source.manifest, source.use.arguments.members, scope.unit.reporter
    field = manifest.event_name_field
    if manifest.kind == "schedule":
        message = f"`{manifest.name}` is a schedule, and only an event trigger can be waited for."
        scope.unit.reader.fault(
            source.key, message, "To wait for a time, use `wf.wait` or a state's `after`."
        )
    elif manifest.kind != "event":
        message = f"`{manifest.name}` can start a run, but only an event trigger can be waited for."
        help = "Let a workflow with this trigger publish an event with `event.emit`, and wait for that."
        reporter.add(UNSUPPORTED_FEATURE, source.key, message, help)
    elif others := sorted(config.keys() - {field}):
        message = f"A wait selects events by name and `match`, and cannot apply `{others[0]}`."
        reporter.add(UNSUPPORTED_FEATURE, node.members[source.key.text], message)
    if field is not None and field in config:
        return config[field] if isinstance(config[field], Const) else Cast(config[field], types.STRING)
    declared = manifest.config.fields.get(field or "")
    return Const(declared.default if declared and declared.default is not UNSET else manifest.name)


def _path_type(scope: Scope, path: Scalar, payload: Type) -> Type:
    if "{{" in path.text or not all(path.text.split(".")):
        scope.unit.reader.fault(path, "A key of `match` is a path in the payload, such as `order.id`.")
        return UNKNOWN
    for part in re.finditer(r"[^.]+", path.text):
        member = member_type(payload, part[0])
        if member is None:
            holder = outline(payload)
            help = did_you_mean(part[0], holder.fields) if isinstance(holder, types.Object) else None
            message = f"The payload has no member {quote(path.text[: part.end()])}."
            scope.unit.reporter.add_within(REFERENCE, path, part.start(), part.end(), message, help)
            return UNKNOWN
        payload = member
    return payload


def _matched(scope: Scope, node: Node, at_path: Type) -> Expr:
    """Equality needs less than assignment: any string can be compared with an enum, a uuid or a date."""
    narrow = non_null(at_path)
    if has_expression(node) and isinstance(narrow, types.Enum | types.Uuid | types.Date | types.Int):
        wider = types.NUMBER if isinstance(narrow, types.Int) else types.STRING
        at_path = types.nullable(wider) if isinstance(at_path, types.Nullable) else wider
    elif has_expression(node) and isinstance(outline(at_path), types.Either):
        at_path = types.JSON
    return scope.typed(node, at_path)
