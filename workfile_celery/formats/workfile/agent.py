"""`wf.agent`."""

from typing import Final, Literal

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.diagnostics import UNSUPPORTED_FEATURE
from workfile_celery.formats.tree import MapNode, Scalar
from workfile_celery.formats.workfile.actions import pin_action
from workfile_celery.formats.workfile.declarations import declared_fields
from workfile_celery.formats.workfile.operations import connect, resolve_action, use_operation
from workfile_celery.formats.workfile.scope import Lowered, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Let, MakeMap
from workfile_celery.plan.manifest import ActionManifest, RetryPolicy

_MODEL_CONNECTOR: Final = "llm"
_TURN: Final = "complete"
_ON_UNKNOWN: Final[tuple[Literal["hold", "fail", "retry"], ...]] = ("hold", "fail", "retry")


def lower_agent(step: Step) -> Lowered:
    scope, keys, unit = step.scope, step.keys, step.scope.unit
    given, bindings = scope.projection(keys.get("with"), "`with`", "a name in `with`", binds=False)
    prompt = scope.bind_all(bindings).template(step.subject, "The prompt").expr
    tools = _tools(step)
    node = nodes.Agent(
        id=step.id,
        prompt=Let(given.members, prompt) if bindings else prompt,
        output=declared_fields(unit, keys.get("output"), "`output`", "an output name"),
        max_turns=unit.reader.integer(keys.get("max_turns"), "`max_turns`") or 1,
        turn=_turn(step),
        tools=tools,
        descriptions={tool.action: text for tool in tools if (text := unit.catalog.description(tool.action))},
    )
    return Lowered(node, unit.static(node.output) if isinstance(keys.get("output"), MapNode) else UNKNOWN)


def _turn(step: Step) -> nodes.Action:
    unit, selector, name = step.scope.unit, step.keys.get("model"), f"{_MODEL_CONNECTOR}.{_TURN}"
    connector = unit.catalog.connector(_MODEL_CONNECTOR)
    manifest = connector.actions.get(_TURN) if connector else None
    if manifest is None or manifest.effect != "read":
        unit.reader.text(selector, "`model`")
        message = f"`wf.agent` needs the read action `{name}`, which this deployment lacks."
        unit.reporter.add(UNSUPPORTED_FEATURE, step.operation, message)
        return nodes.Action(id="_turn", action=name, arguments=MakeMap({}))
    pin_action(step.scope, manifest, step.operation)
    model, _ = connect(unit, _MODEL_CONNECTOR, manifest.scopes, selector, step.operation)
    retry = manifest.retry or RetryPolicy()
    return nodes.Action(id="_turn", action=name, arguments=MakeMap({}), connection=model, retry=retry)


def _tools(step: Step) -> tuple[nodes.Action, ...]:
    unit = step.scope.unit
    on_unknown = unit.reader.choice(step.keys.get("on_unknown"), "`on_unknown`", _ON_UNKNOWN)
    tools: dict[str, nodes.Action] = {}
    for item in unit.reader.items(step.keys.get("tools"), "`tools`") or []:
        name = unit.reader.text(item, "A tool")
        if name is None or not isinstance(item, Scalar):
            continue
        if name in tools:
            unit.reader.fault(item, f"`{name}` is already among the tools.")
        elif manifest := resolve_action(unit, item):
            pin_action(step.scope, manifest, item)
            _warn_of_literals(step, manifest, item)
            use = use_operation(step.scope, manifest, item, None, None, supplied=manifest.input.fields)
            tools[name] = nodes.Action(
                id=f"_tool_{len(tools)}",
                action=name,
                arguments=MakeMap({}),
                connection=use.connection,
                retry=manifest.retry or RetryPolicy(),
                on_unknown=on_unknown or "hold",
                input=use.input if use.input != manifest.input else None,
                output=use.result if use.result != manifest.output else None,
            )
    return tuple(tools.values())


def _warn_of_literals(step: Step, manifest: ActionManifest, at: Scalar) -> None:
    if names := [f"`{name}`" for name in manifest.literal_inputs if name in manifest.input.fields]:
        message = (
            f"The model will write {' and '.join(names)} of `{manifest.name}`, which is otherwise a literal."
        )
        help = "Limit what the connection may do, or offer a narrower action."
        step.scope.unit.reporter.add("warning.tool_literal", at, message, help)
