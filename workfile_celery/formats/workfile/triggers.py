"""`on`: trigger entries, and the bindings that they add to the root scope."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final

from msgspec import structs

from workfile_celery.expressions.environment import NO_FACTS, RESERVED_NAMES, Environment, Facts
from workfile_celery.expressions.relations import UNKNOWN, outline
from workfile_celery.formats import cron_days
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar
from workfile_celery.formats.workfile import admission
from workfile_celery.formats.workfile.operations import operation_keys
from workfile_celery.formats.workfile.reader import has_expression
from workfile_celery.formats.workfile.scope import Scope
from workfile_celery.formats.workfile.sources import read_source
from workfile_celery.formats.workfile.unit import Bindings, closed_object, types_of
from workfile_celery.plan import types
from workfile_celery.plan.types import Type
from workfile_celery.plan.workflow import TriggerEntry

_KEYS: Final = (
    "as",
    "into",
    "when",
    "queue_by",
    "overlap",
    "batch",
    "connection",
    "x-debounce",
    "x-throttle",
)
_PAYLOAD: Final = "a payload's name"
_OUT_OF_REACH: Final = "is out of reach: before a run starts, a trigger sees only its payload and `inputs`"


@dataclass(frozen=True)
class _Entry:
    """`name` is None if nothing says what the payload is called. `bound` is its type in the run."""

    node: MapNode
    keys: Mapping[str, Node]
    name: str | None
    bound: Type = UNKNOWN
    facts: Facts = NO_FACTS
    into: Bindings | None = None
    lowered: TriggerEntry | None = None


def lower_triggers(scope: Scope, node: Node, root_names: list[str]) -> tuple[tuple[TriggerEntry, ...], Scope]:
    """The entries, and the root scope with their bindings. `root_names` are the ids of the root steps."""
    reader = scope.unit.reader
    written = node.items if isinstance(node, ListNode) else [node]
    if not written:
        reader.fault(node, "`on` needs at least one trigger entry.", "Remove `on` to start runs by hand.")
    is_single = len(written) == 1
    maps = [found for item in written if (found := reader.map(item, "A trigger entry"))]
    aliases = [alias.text for found in maps if isinstance(alias := found.members.get("as"), Scalar)]
    before_run = replace(scope, env=Environment().bind("inputs", scope.env.lookup("inputs") or UNKNOWN))
    before_run = before_run.explain(["run", "trigger", *aliases, *root_names], _OUT_OF_REACH)
    entries = [_entry(before_run, found, is_single) for found in maps]
    names = []
    for entry in entries:
        if entry.name is not None and ("as" not in entry.keys or scope.declare(entry.keys["as"], _PAYLOAD)):
            names.append(entry.name)
            scope = scope.bind(entry.name, entry.bound if is_single else types.nullable(entry.bound))
        elif entry.name is not None:
            scope = scope.bind(entry.name, UNKNOWN)
    is_whole = len(names) == len(written) > 0
    scope = replace(scope, payload_names=frozenset(names))
    scope = scope.bind("trigger", closed_object({"name": types.Enum(tuple(names)) if is_whole else UNKNOWN}))
    if any(entry.name is None for entry in entries) or len(entries) < len(written):
        scope = replace(scope, hides_a_name=True)
    if is_single and entries:
        scope = scope.narrow(entries[0].facts)
    return tuple(entry.lowered for entry in entries if entry.lowered), _bind_projections(scope, entries)


def _entry(scope: Scope, node: MapNode, is_single: bool) -> _Entry:
    unit, reader = scope.unit, scope.unit.reader
    operations = operation_keys(node)
    if not operations:
        read_source(scope, node, "A trigger entry", None)
        alias = node.members.get("as")
        return _Entry(node, node.members, alias.text if isinstance(alias, Scalar) else None)
    keys = reader.fields(
        node, "a trigger entry", (*_KEYS, *(key.text for key in operations)), extensions=True
    )
    source = read_source(scope, node, "A trigger entry", keys.get("connection"))
    if source and source.manifest.name == "schedule.cron":
        _warn_of_both_days(scope, node.members[source.key.text])
    name = _payload_name(scope, keys, operations[0], source.manifest.binding if source else None, is_single)
    payload = unit.static(source.use.result) if source else UNKNOWN
    event = scope.bind(name, payload) if name else replace(scope, hides_a_name=True)
    when = event.condition(keys["when"]) if "when" in keys else None
    event = event.narrow(when.when_true) if when else event
    is_batched = "batch" in keys
    admitted = (
        event.bind(name, types.ListOf(event.env.lookup(name) or UNKNOWN)) if name and is_batched else event
    )
    into, bindings = None, None
    if "into" in keys:
        # Whether the names are free is judged once, in the root scope.
        into, bindings = admitted.projection(keys["into"], "`into`", "a name in `into`")
        if is_single:
            message = "`into` is for several triggers, and this file has one."
            reader.fault(node.keys.get("into", node), message, "Read the payload in the steps instead.")
    debounce = admission.debounce(event, keys.get("x-debounce"))
    batch = admission.batch(event, keys.get("batch"))
    queue_by = admission.queue_by(admitted, keys.get("queue_by"))
    skip_overlap = admission.skips_overlap(scope, keys)
    throttle = admission.throttle(admitted, keys.get("x-throttle"))
    lowered = None
    if source and name:
        lowered = TriggerEntry(
            name=name,
            trigger=structs.replace(source.manifest, config=source.use.input),
            config=source.use.arguments,
            payload=source.use.result,
            connection=source.use.connection,
            when=when.expr if when else None,
            debounce=debounce,
            batch=batch,
            queue_by=queue_by,
            skip_overlap=skip_overlap,
            throttle=throttle,
            into=into,
        )
    facts = when.when_true if when and not is_batched else NO_FACTS
    return _Entry(
        node, keys, name, types.ListOf(payload) if is_batched else payload, facts, bindings, lowered
    )


def _warn_of_both_days(scope: Scope, config: Node) -> None:
    cron = config.members.get("cron") if isinstance(config, MapNode) else None
    if isinstance(cron, Scalar) and not has_expression(cron) and (doubt := cron_days.doubt_about(cron.text)):
        scope.unit.reporter.add(cron_days.CODE, cron, *doubt)


def _payload_name(
    scope: Scope, keys: Mapping[str, Node], operation: Scalar, default: str | None, is_single: bool
) -> str | None:
    reader = scope.unit.reader
    if "as" in keys:
        reader.name(keys["as"], _PAYLOAD, binds=True)
        return keys["as"].text if isinstance(keys["as"], Scalar) else None
    if not is_single:
        reader.fault(operation, "With several triggers, each entry needs `as` to name its payload.")
    elif default in RESERVED_NAMES:
        reader.fault(
            operation, f"This payload's default name, `{default}`, is reserved.", "Name it with `as`."
        )
    else:
        return default
    return None


def _bind_projections(scope: Scope, entries: list[_Entry]) -> Scope:
    reader = scope.unit.reader
    projecting = [(entry, entry.into) for entry in entries if entry.into is not None]
    if not projecting:
        return scope
    faults = reader.reporter.faults
    first, first_into = projecting[0]
    for entry in entries:
        if "into" not in entry.keys:
            reader.fault(
                entry.node, "Another entry has `into`, so this one needs it too, with the same names."
            )
        elif entry.into is not None and isinstance(entry.keys["into"], MapNode):
            ours, theirs = closed_object(types_of(entry.into)), closed_object(types_of(first_into))
            if path := _difference(entry.keys["into"], ours, first.keys["into"], theirs):
                message = f"Every `into` must have the same names and keys, and these differ at `{path[1:]}`."
                reader.fault(entry.keys["into"], message)
    declared = {name: binding for _, into in reversed(projecting) for name, binding in into.items()}
    if reader.reporter.faults > faults:
        return scope.bind_all({name: binding._replace(type=UNKNOWN) for name, binding in declared.items()})
    joined = scope.unit.join_scopes([into for _, into in projecting], "in another entry")
    for name, field in joined.fields.items():
        scope = scope.bind(
            name, field.type if scope.declare(declared[name].at, "a name in `into`") else UNKNOWN
        )
    return scope


def _difference(one: Node | None, one_type: Type, other: Node | None, other_type: Type) -> str | None:
    """The first path at which the keys differ. An expression is a leaf, unless a written map faces it."""
    if not isinstance(one, MapNode) and not isinstance(other, MapNode):
        return None
    if one_type is UNKNOWN or other_type is UNKNOWN:
        return None
    one_type, other_type = (outline(t) if isinstance(t, types.Either) else t for t in (one_type, other_type))
    if not isinstance(one_type, types.Object) or not isinstance(other_type, types.Object):
        return ""
    for name in sorted(one_type.fields.keys() | other_type.fields.keys()):
        if name not in one_type.fields or name not in other_type.fields:
            return f".{name}"
        ours, theirs = (n.members.get(name) if isinstance(n, MapNode) else None for n in (one, other))
        below = _difference(ours, one_type.fields[name].type, theirs, other_type.fields[name].type)
        if below is not None:
            return f".{name}{below}"
    return None
