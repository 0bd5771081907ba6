"""`wf.agent`, which is checked in full although this release cannot run it."""

from dataclasses import dataclass
from typing import Literal

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.diagnostics import UNSUPPORTED_FEATURE
from workfile_celery.formats.tree import MapNode, Scalar
from workfile_celery.formats.workfile.actions import pin_action
from workfile_celery.formats.workfile.declarations import declared_fields
from workfile_celery.formats.workfile.operations import connect, resolve_action
from workfile_celery.formats.workfile.scope import Lowered, Step
from workfile_celery.plan import nodes, types
from workfile_celery.plan.expressions import Expr, Let

_MODEL_CONNECTOR = "llm"


@dataclass(frozen=True)
class Agent:
    """`tools` maps each action that the model may call to its connection."""

    prompt: Expr
    output: types.Object
    max_turns: int
    tools: dict[str, str | None]
    model: str | None
    on_unknown: Literal["hold", "fail", "retry"]


def lower_agent(step: Step) -> Lowered:
    unit = step.scope.unit
    agent = check_agent(step)
    unit.reporter.add(UNSUPPORTED_FEATURE, step.operation, "This release cannot run `wf.agent`.")
    bound = unit.static(agent.output) if isinstance(step.keys.get("output"), MapNode) else UNKNOWN
    # The verdict keeps this stand-in from ever being part of a plan.
    return Lowered(nodes.Compute(id=step.id, value=agent.prompt), bound)


def check_agent(step: Step) -> Agent:
    scope, keys, unit = step.scope, step.keys, step.scope.unit
    given, bindings = scope.projection(keys.get("with"), "`with`", "a name in `with`", binds=False)
    prompt = scope.bind_all(bindings).template(step.subject, "The prompt").expr
    if _MODEL_CONNECTOR in unit.catalog.connector_names():
        model, _ = connect(unit, _MODEL_CONNECTOR, (), keys.get("model"), step.operation)
    else:
        model = unit.reader.text(keys.get("model"), "`model`")
    return Agent(
        prompt=Let(given.members, prompt) if bindings else prompt,
        output=declared_fields(unit, keys.get("output"), "`output`", "an output name"),
        max_turns=unit.reader.integer(keys.get("max_turns"), "`max_turns`") or 1,
        tools=_tools(step),
        model=model,
        on_unknown=unit.reader.choice(keys.get("on_unknown"), "`on_unknown`", ("hold", "fail", "retry"))
        or "hold",
    )


def _tools(step: Step) -> dict[str, str | None]:
    unit = step.scope.unit
    tools: dict[str, str | None] = {}
    for item in unit.reader.items(step.keys.get("tools"), "`tools`") or []:
        name = unit.reader.text(item, "A tool")
        if name is None or not isinstance(item, Scalar):
            continue
        if name in tools:
            unit.reader.fault(item, f"`{name}` is already among the tools.")
        elif manifest := resolve_action(unit, item):
            pin_action(step.scope, manifest, item)
            tools[name], _ = connect(unit, name.partition(".")[0], manifest.scopes, None, item)
    return tools
