"""What actions and triggers share: the manifest, the connection, regions, and the map of arguments."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Final, TypeVar

from msgspec import structs

from workfile_celery.errors import WorkfileError
from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.budget import Budget
from workfile_celery.formats.connections import NoConnection, check_hosts, select_connection
from workfile_celery.formats.diagnostics import CONNECTION, RESOLUTION, Abandoned, Reporter, quote
from workfile_celery.formats.tree import MapNode, Node, Scalar, from_value, to_written
from workfile_celery.formats.workfile.reader import Reader, has_expression, is_extension
from workfile_celery.formats.workfile.schemas import Schemas
from workfile_celery.formats.workfile.unit import Unit
from workfile_celery.formats.workfile.values import Values
from workfile_celery.plan import types
from workfile_celery.plan.expressions import MakeMap
from workfile_celery.plan.manifest import ActionManifest, ConnectionInfo, ConnectorManifest, TriggerManifest
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.types import SCHEMA_REGION, Type

Manifest = TypeVar("Manifest", ActionManifest, TriggerManifest)

DATA_HELP: Final = "A dotted key that is data needs an explicit `wf.value` around its map."


@dataclass(frozen=True)
class Use:
    """One use of an action or trigger. `input` and `result` are the manifest's own if no region changed."""

    connection: str | None
    arguments: MakeMap
    input: types.Object
    result: Type


def operation_keys(node: MapNode) -> list[Scalar]:
    return [key for name, key in node.keys.items() if "." in name and not is_extension(name)]


def resolve_action(unit: Unit, key: Scalar, advice: str = "") -> ActionManifest | None:
    return _resolve(unit, key, "action", lambda connector: connector.actions, advice)


def resolve_trigger(unit: Unit, key: Scalar) -> TriggerManifest | None:
    return _resolve(unit, key, "trigger", lambda connector: connector.triggers, "")


def _resolve(
    unit: Unit,
    key: Scalar,
    noun: str,
    members: Callable[[ConnectorManifest], Mapping[str, Manifest]],
    advice: str,
) -> Manifest | None:
    connector_name, _, name = key.text.partition(".")
    try:
        connector = unit.catalog.connector(connector_name)
    except WorkfileError as error:
        unit.reporter.add(RESOLUTION, key, error.message)
        return None
    if connector is None:
        message = f"There is no connector {quote(connector_name)}."
        help = did_you_mean(connector_name, unit.catalog.connector_names())
        help = help or "List it under `connectors` in workfile.toml, or install its package."
    elif name in members(connector):
        return members(connector)[name]
    else:
        message = f"The connector `{connector_name}` has no {noun} {quote(name)}."
        help = did_you_mean(key.text, (manifest.name for manifest in members(connector).values()))
        if name in connector.actions or name in connector.triggers:
            help = f"`{key.text}` is {'a trigger' if noun == 'action' else 'an action'}."
    unit.reporter.add(RESOLUTION, key, message, " ".join(filter(None, (help, advice))) or None)
    return None


def connect(
    unit: Unit, connector: str, scopes: Collection[str], selector: Node | None, at: Node
) -> tuple[str | None, ConnectionInfo | None]:
    """The name for the plan, and the connection; or None for the second, if a fault was reported."""
    name = unit.reader.text(selector, "A connection's name")
    if selector is not None and name is None:
        return None, None
    try:
        return select_connection(unit.catalog, connector, name, scopes)
    except NoConnection as error:
        unit.reporter.add(CONNECTION, selector or at, error.message, error.help)
        return None, None


def use_operation(
    values: Values,
    manifest: ActionManifest | TriggerManifest,
    key: Scalar,
    given: MapNode | None,
    selector: Node | None,
    supplied: Collection[str] = (),
) -> Use:
    """Select the connection, then check the arguments against the types that it leads to."""
    unit = values.unit
    connection_name, connection = connect(
        unit, manifest.name.partition(".")[0], manifest.scopes, selector, key
    )
    members = given.members if given else {}
    regions: dict[str, Type] = {}

    def region(name: str) -> Type:
        if name not in regions:
            if name != SCHEMA_REGION:
                regions[name] = _overlay(unit, connection, name, selector or key)
            elif "schema" in members:
                regions[name] = unit.schemas.type_expression(members["schema"], "`schema`")
            else:
                regions[name] = types.JSON
        return regions[name]

    if isinstance(manifest, ActionManifest):
        noun, declared, result = "argument", manifest.input, manifest.output
    else:
        noun, declared, result = "configuration field", manifest.config, manifest.payload
    filled_input, filled_result = _fill_object(declared, region), _fill(result, region)
    if not isinstance(manifest, ActionManifest) or any(t is not types.JSON for t in regions.values()):
        declared, result = filled_input, filled_result
    skipped = {*supplied, *(["schema"] if SCHEMA_REGION in regions else [])}
    for name in manifest.literal_inputs:
        if name in members and name not in skipped and has_expression(members[name]):
            message = f"`{name}` of `{manifest.name}` must be a literal, and cannot hold an expression."
            unit.reader.fault(members[name], message, "Pass the parts that vary through another argument.")
            skipped.add(name)
    # Arguments are closed unless the manifest gives a type for further ones.
    closed = structs.replace(declared, closed=declared.extra is None)
    arguments = values.members(given, closed, key, noun, f"`{manifest.name}`", supplied=skipped)
    literals = {
        name: to_written(members[name]) for name in arguments.members if not has_expression(members[name])
    }
    for name, objection in unit.catalog.check_literals(manifest.name, literals):
        unit.reader.fault(members.get(name, key), objection)
    # A required argument that is missing has had its own fault.
    if connection and (supplied or members.keys() >= set(connection.literal_hosts)):
        try:
            check_hosts(connection.name, connection.literal_hosts, arguments)
        except NoConnection as error:
            at = next((members[name] for name in connection.literal_hosts if name in members), key)
            unit.reporter.add(CONNECTION, at, error.message, error.help)
    return Use(connection_name, arguments, declared, result)


def _overlay(unit: Unit, connection: ConnectionInfo | None, name: str, at: Node) -> Type:
    if connection is None:
        return UNKNOWN
    if name not in connection.overlay:
        return types.JSON
    reporter = Reporter(connection.name)
    declared = UNKNOWN
    try:
        schemas = Schemas(None, Reader(reporter), Budget(reporter, unit.limits), unit.limits)
        declared, _ = schemas.schema(from_value(connection.overlay[name]))
    except Abandoned:
        pass
    for fault in reporter.diagnostics():
        if not fault.is_warning:
            message = f"The overlay `{name}` of the connection `{connection.name}` is faulty. {fault.message}"
            unit.reporter.add(CONNECTION, at, message, fault.help)
            return UNKNOWN
    return declared


def _fill(declared: Type, region: Callable[[str], Type]) -> Type:
    """The type with each region replaced."""
    match declared:
        case types.Region(name=name):
            return region(name)
        case types.Nullable(inner=inner):
            return types.nullable(_fill(inner, region))
        case types.ListOf(item=item):
            return types.ListOf(_fill(item, region))
        case types.MapOf(value=value):
            return types.MapOf(_fill(value, region))
        case types.Object():
            return _fill_object(declared, region)
        case types.Refined():
            return structs.replace(
                declared,
                inner=_fill(declared.inner, region),
                any_of=tuple(_fill(option, region) for option in declared.any_of),
                one_of=tuple(_fill(option, region) for option in declared.one_of),
            )
    return declared


def _fill_object(declared: types.Object, region: Callable[[str], Type]) -> types.Object:
    fields = {name: structs.replace(f, type=_fill(f.type, region)) for name, f in declared.fields.items()}
    return types.Object(fields, declared.closed, declared.extra and _fill(declared.extra, region))
