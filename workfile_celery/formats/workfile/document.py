"""The top level of a Workfile."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

from msgspec import structs

from workfile_celery.expressions.environment import Environment
from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats import files
from workfile_celery.formats.budget import Budget
from workfile_celery.formats.callees import Callees
from workfile_celery.formats.diagnostics import UNSUPPORTED_FORMAT, Reporter
from workfile_celery.formats.tree import ListNode, MapNode, Node, is_null, kind_of_node
from workfile_celery.formats.workfile import admission
from workfile_celery.formats.workfile.declarations import bound_types, declared_fields
from workfile_celery.formats.workfile.labels import lower_labels
from workfile_celery.formats.workfile.modifiers import RECOVERIES
from workfile_celery.formats.workfile.reader import Reader, step_ids
from workfile_celery.formats.workfile.schemas import Schemas
from workfile_celery.formats.workfile.scope import Scope
from workfile_celery.formats.workfile.states import MachineBuilder
from workfile_celery.formats.workfile.steps import lower_steps
from workfile_celery.formats.workfile.triggers import lower_triggers
from workfile_celery.formats.workfile.unit import Bindings, Unit, closed_object
from workfile_celery.plan import nodes, types
from workfile_celery.plan.workflow import PLAN_FORMAT, Plan, Source, TriggerEntry, Workflow

FORMAT: Final = 1
# Counts changes in what a Workfile means. The plan records it.
REVISION: Final = "1"

_KEYS: Final = (
    *("workfile", "name", "owner", "version", "on", "schemas", "inputs", "outputs"),
    *("recovery", "steps", "states", "initial", "x-concurrency", "x-priority", "x-labels"),
)
_RUN: Final = closed_object(
    {
        "id": types.STRING,
        "started_at": types.TIMESTAMP,
        "dry_run": types.BOOL,
        "parent": types.nullable(types.STRING),
    }
)
_OUT_OF_REACH: Final = "is out of reach: this is evaluated before the run starts"
_UNBOUND: Final = (
    Environment()
    .explain("trigger", "is bound only in a workflow that has `on`")
    .explain("current", "is bound only inside a loop or a state")
    .explain("error", "is bound only inside `catch` and `on_fail`")
)


def compile_workfile(root: Node, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    """A plan that may run only if the reporter has no faults."""
    reader, limits = Reader(reporter), callees.limits
    if not isinstance(root, MapNode):
        found = "empty" if is_null(root) else kind_of_node(root)
        reader.fault(root, f"A Workfile is a map with `steps` or `states`, and this file is {found}.")
        return None
    declared_format = reader.integer(root.members.get("workfile"), "`workfile`")
    if declared_format not in (None, FORMAT):
        message = f"This is Workfile format {declared_format}, and this release reads format {FORMAT}."
        reporter.add(UNSUPPORTED_FORMAT, root.members["workfile"], message)
        return None
    keys = reader.fields(root, "a Workfile", _KEYS, extensions=True)
    budget = Budget(reporter, limits)
    schemas = Schemas(keys.get("schemas"), reader, budget, limits)
    unit = Unit(path, callees.catalog, limits, callees, reporter, reader, budget, schemas)
    workflow = _workflow(unit, root, keys)
    source = Source("workfile", REVISION, None if declared_format is None else str(declared_format))
    plan = Plan(PLAN_FORMAT, source, workflow, unit.actions, unit.called)
    budget.admit_plan(plan, root)
    return plan


def _workflow(unit: Unit, root: MapNode, keys: Mapping[str, Node]) -> Workflow:
    reader = unit.reader
    inputs = declared_fields(unit, keys.get("inputs"), "`inputs`", "an input name")
    inputs_are_readable = isinstance(keys.get("inputs"), MapNode | None)
    scope = Scope(unit, _UNBOUND, lower_steps)
    scope = scope.bind("inputs", closed_object(bound_types(unit, inputs)) if inputs_are_readable else UNKNOWN)
    triggers: tuple[TriggerEntry, ...] = ()
    if "on" in keys:
        triggers, scope = lower_triggers(scope, keys["on"], step_ids(keys.get("steps")))
    before_run = scope.explain(["run", *step_ids(keys.get("steps"))], _OUT_OF_REACH)
    concurrency, tenancy = admission.concurrency(before_run, keys.get("x-concurrency"))
    priority = admission.priority(before_run, keys.get("x-priority"))
    declared: dict[str, types.Type] = {entry.name: entry.payload for entry in triggers}
    labels = lower_labels(before_run, keys.get("x-labels"), declared | {"inputs": inputs})
    scope = scope.bind("run", _RUN)
    _check_form(reader, root, keys)
    body, outputs = _body(scope, keys)
    recovery = reader.choice(keys.get("recovery"), "`recovery`", RECOVERIES) or "compensate"
    result = unit.join_scopes([outputs, *unit.stop_results], "in another result of this workflow")
    return Workflow(
        name=reader.name(keys.get("name"), "a workflow's name") or files.stem_of(unit.path),
        body=structs.replace(body, recovery=recovery),
        result=result if isinstance(keys.get("outputs"), MapNode | None) else UNKNOWN,
        inputs=inputs if inputs_are_readable else types.Object(),
        triggers=triggers,
        concurrency=concurrency,
        tenancy=tenancy,
        priority=priority,
        labels=labels,
        owner=reader.string(keys.get("owner"), "`owner`"),
        version=reader.integer(keys.get("version"), "`version`", minimum=None),
    )


def _check_form(reader: Reader, root: MapNode, keys: Mapping[str, Node]) -> None:
    def key(name: str) -> Node:
        return root.keys.get(name, keys[name])

    if "steps" in keys and "states" in keys:
        reader.fault(key("states"), "A Workfile has exactly one of `steps` and `states`, and this has both.")
    elif "steps" not in keys and "states" not in keys:
        reader.fault(
            root, "A Workfile needs `steps` or `states`.", "`steps: []` is a workflow that does nothing."
        )
    elif "steps" in keys and "initial" in keys:
        reader.fault(key("initial"), "`initial` goes with `states`, and this Workfile has `steps`.")
    elif "states" in keys and "initial" not in keys:
        reader.fault(key("states"), "A Workfile with `states` needs `initial`, the state that it begins in.")


def _body(scope: Scope, keys: Mapping[str, Node]) -> tuple[nodes.Node, Bindings]:
    block = scope.block(keys.get("steps"))
    machine, names = None, tuple[str, ...]()
    if "states" in keys:
        builder = MachineBuilder(scope, keys["states"])
        machine = builder.lower(keys.get("initial"))
        if "outputs" in keys:
            scope, names = builder.final_scope()
    else:
        scope = block.scope
    is_readable = isinstance(keys.get("states"), MapNode) != isinstance(keys.get("steps"), ListNode)
    scope = scope if is_readable else replace(scope, hides_a_name=True)
    result, outputs = scope.projection(keys.get("outputs"), "`outputs`", "an output name")
    if machine is None:
        return nodes.Sequence(id="", steps=block.steps, result=result), outputs
    return structs.replace(machine, result=result, result_names=names), outputs
