"""A whole document as a plan: one machine, with a state for each step."""

from pathlib import Path
from typing import Final

from workfile_celery.formats.budget import Budget
from workfile_celery.formats.callees import Callees
from workfile_celery.formats.connections import NoConnection
from workfile_celery.formats.diagnostics import CONNECTION, STRUCTURE, Reporter, quote
from workfile_celery.formats.notifications import language
from workfile_celery.formats.notifications.actions import Actions
from workfile_celery.formats.notifications.fields import OUTPUTS, TRIGGER_DATA, Fields, is_null, output_of
from workfile_celery.formats.notifications.flow import Step, check_flow, read_steps
from workfile_celery.formats.notifications.naming import DIGESTS, FORMAT
from workfile_celery.formats.notifications.steps import KnowsStored, Lowered, Lowering
from workfile_celery.formats.notifications.structure import check_structure, steps_of
from workfile_celery.formats.tree import MapNode, Node, Scalar, descend, text_of, to_value
from workfile_celery.formats.workfile.labels import read_labels
from workfile_celery.formats.workfile.reader import Reader
from workfile_celery.plan import input_schema, nodes, types
from workfile_celery.plan.expressions import Apply, Const, Expr, MakeMap, Member, Name
from workfile_celery.plan.names import as_name
from workfile_celery.plan.values import Value
from workfile_celery.plan.workflow import PLAN_FORMAT, Plan, Source, Workflow

_REVISION: Final = "1"
_CARRIED: Final = types.Object({OUTPUTS: types.Field(types.JSON, default={})}, closed=True)


def compile_notifications(root: MapNode, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    if not check_structure(root, reporter):
        return None
    key, category = (text_of(root.members[name]) or "" for name in ("key", "category"))
    if key == DIGESTS:
        reporter.add(STRUCTURE, root.members["key"], f"`{key}` is the workflow that sends digests.")
    stored = callees.catalog if isinstance(callees.catalog, KnowsStored) else None
    if stored and not stored.has_category(category):
        reporter.add("unknown_category", root.members["category"], f"There is no category {quote(category)}.")
    steps = read_steps(steps_of(root))
    check_flow(steps, reporter)
    schema = _trigger_data_schema(root, reporter)
    try:
        actions = Actions(callees.catalog)
    except NoConnection as refusal:
        reporter.add(CONNECTION, root.keys["steps"], refusal.message, refusal.help)
        return None
    body = _machine(steps, Lowering(category, actions, stored, reporter))
    labels = read_labels(Reader(reporter), root.members.get("x-labels"), lambda node: _label(node, reporter))
    inputs = types.Object(extra=types.JSON)
    workflow = Workflow(key, body, types.Object(), inputs, input_schema=schema, labels=labels)
    plan = Plan(PLAN_FORMAT, Source(FORMAT, _REVISION), workflow, actions.pinned)
    Budget(reporter, callees.limits).admit_plan(plan, root)
    return plan


def _label(node: Node, reporter: Reporter) -> Expr:
    """Its names are those of the trigger data."""
    text = text_of(node)
    if text is None or not isinstance(node, Scalar):
        return Const(to_value(node))
    try:
        return language.parse_template(text, lambda name, _: Member(TRIGGER_DATA, name))
    except language.Unparsable as fault:
        reporter.add_within("invalid_expression", node, fault.start, fault.end, fault.message)
        return Const(None)


def _trigger_data_schema(root: MapNode, reporter: Reporter) -> dict[str, Value] | None:
    if (node := root.members.get("trigger_data_schema")) is None:
        return None
    schema: dict[str, Value] = to_value(node)
    for place, message in input_schema.faults_in(schema):
        reporter.add(STRUCTURE, descend(node, place), f"`trigger_data_schema` is not valid. {message}")
    return schema


def _machine(steps: list[Step], lowering: Lowering) -> nodes.Machine:
    kinds = {step.id: step.kind for step in steps}
    fields = {step: Fields(step, kinds, lowering.reporter) for step in steps}
    lowered = {step: lowering.lower(step, fields[step]) for step in steps}
    read = {id for own in fields.values() for id in own.read}
    states = {
        as_name(step.id): _state(step, lowered[step], _live_reads(fields[step], lowering.actions), read)
        for step in steps
    }
    initial = as_name(steps[0].id)
    return nodes.Machine(id="", initial=initial, states=states, result=MakeMap({}), bounds_jumps=True)


def _live_reads(fields: Fields, actions: Actions) -> nodes.Steps:
    """Actions, so that what they saw is in the journal for a replay."""
    ids = {name: Member(output_of(step_id), "id") for step_id, name in fields.live.items()}
    return tuple(
        actions.call(name, "status", {"id": id}, when=Apply("not", (is_null(id),)))
        for name, id in ids.items()
    )


def _state(step: Step, lowered: Lowered, before: nodes.Steps, read: set[str]) -> nodes.State:
    outputs: Expr = Name(OUTPUTS)
    if step.id in read:
        own = Const({}) if step.kind == "delay" else Name(step.kind)
        outputs = Apply("merge", (outputs, MakeMap({step.id: own})))
    into = MakeMap({OUTPUTS: outputs}) if read else None
    return nodes.State(
        accepts=_CARRIED if read else types.Object(closed=True),
        steps=(*before, lowered.node),
        next=tuple(
            nodes.Transition(as_name(goto), when, into, caption) for when, goto, caption in lowered.ways
        ),
        final=not lowered.ways,
        role="step",
    )
