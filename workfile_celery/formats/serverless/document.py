"""The top level of a definition, in the specification's shape or the flat one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

from msgspec import structs

from workfile_celery.formats.budget import Budget
from workfile_celery.formats.callees import Callees
from workfile_celery.formats.diagnostics import UNSUPPORTED_FEATURE, UNSUPPORTED_FORMAT, Reporter, quote
from workfile_celery.formats.serverless import data_flow
from workfile_celery.formats.serverless.announcing import workflow_events
from workfile_celery.formats.serverless.building import NULL, helper, member, record
from workfile_celery.formats.serverless.extensions import read_extensions
from workfile_celery.formats.serverless.identity import DOCUMENT_KEYS, IDENTITY
from workfile_celery.formats.serverless.lists import Opening, entries_of, lower_workflow
from workfile_celery.formats.serverless.reusables import check_reusables
from workfile_celery.formats.serverless.schedules import START, Schedule
from workfile_celery.formats.serverless.task_scope import CONTINUE, TaskScope, as_written
from workfile_celery.formats.serverless.tasks import lower_task
from workfile_celery.formats.serverless.unit import CONTEXT, SpecReader, Unit
from workfile_celery.formats.serverless.versions import SEMANTIC
from workfile_celery.formats.tree import MapNode, Node, descend, text_of, to_value
from workfile_celery.formats.workfile.labels import read_labels
from workfile_celery.plan import nodes, types
from workfile_celery.plan.expressions import Const, Expr, Name
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.workflow import PLAN_FORMAT, Plan, Source, Workflow

# Counts changes in what a definition means. The plan records it.
REVISION: Final = "1"

_KEYS: Final = ("do", "use", "input", "output", "timeout", "schedule", "evaluate", "extensions", "x-labels")
_USE_KEYS: Final = (
    *("authentications", "catalogs", "errors", "events", "extensions"),
    *("functions", "retries", "secrets", "timeouts"),
)
_NAME: Final = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
# The variable of the run that holds the workflow's input, once it is transformed.
_INPUT: Final = "(input)"


def compile_serverless(root: MapNode, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    """A plan that may run only if the reporter has no faults."""
    reader = SpecReader(reporter)
    if not _is_supported(root, reporter):
        return None
    keys, document = _top_level(reader, root)
    use = reader.fields(keys["use"], "`use`", _USE_KEYS) if "use" in keys else {}
    is_loose = _is_loose(reader, keys.get("evaluate"))
    if is_loose is None:
        return None
    extensions = (
        *read_extensions(reader, use.get("extensions"), "/use/extensions"),
        *read_extensions(reader, keys.get("extensions"), "/extensions"),
    )
    unit = Unit(
        path, callees, reporter, root, keys, document, use, is_loose, lower_task, extensions, _arguments(root)
    )
    workflow = _workflow(unit)
    check_reusables(unit)
    source = Source("serverless", REVISION, text_of(document.get("dsl")))
    plan = Plan(PLAN_FORMAT, source, workflow, unit.pinned.actions, unit.pinned.callees)
    Budget(reporter, callees.limits).admit_plan(plan, root)
    return plan


def _is_supported(root: MapNode, reporter: Reporter) -> bool:
    declared = (
        root.members.get("specVersion") or root.members.get("dsl") or descend(root, ("document", "dsl"))
    )
    version = SEMANTIC.fullmatch(text_of(declared) or "")
    if "specVersion" not in root.members and (version is None or version.groups()[:2] == ("1", "0")):
        return True
    message = f"This is Serverless Workflow {to_value(declared)}, and this release reads 1.0."
    reporter.add(UNSUPPORTED_FORMAT, declared, message)
    return False


def _top_level(reader: SpecReader, root: MapNode) -> tuple[Mapping[str, Node], Mapping[str, Node]]:
    is_flat = "document" not in root.members and not root.members.keys().isdisjoint(IDENTITY)
    known = (*_KEYS, *(DOCUMENT_KEYS if is_flat else ("document",)))
    for name in root.members.keys() - {*known, "$schema"}:
        if not name.startswith("x-"):
            # The specification allows any key here.
            message = f"{quote(name)} is not a key of a definition, and has no effect."
            reader.reporter.add("warning.unknown_key", root.keys[name], message, did_you_mean(name, known))
    keys = {name: node for name, node in root.members.items() if name in known}
    for name in ("do", *(IDENTITY if is_flat else ("document",))):
        if name not in keys:
            reader.fault(root, f"A Serverless Workflow definition needs `{name}`.")
    document: Mapping[str, Node] = keys if is_flat else {}
    if "document" in keys:
        document = reader.fields(keys["document"], "`document`", DOCUMENT_KEYS, IDENTITY)
    _check_document(reader, document)
    return keys, document


def _check_document(reader: SpecReader, document: Mapping[str, Node]) -> None:
    for name in IDENTITY:
        text, is_version = reader.string(document.get(name), f"`{name}`"), name in ("dsl", "version")
        if text is not None and not (SEMANTIC if is_version else _NAME).fullmatch(text):
            rule = (
                "a semantic version, such as 1.0.0" if is_version else "up to 63 letters, digits and hyphens"
            )
            reader.fault(document[name], f"`{name}` must be {rule}.")
    for name in ("title", "summary", "description"):
        reader.string(document.get(name), f"`{name}`")
    for name in ("tags", "metadata"):
        reader.map(document.get(name), f"`{name}`")


def _is_loose(reader: SpecReader, node: Node | None) -> bool | None:
    """None if the expressions are in a language that cannot be checked."""
    keys = reader.fields(node, "`evaluate`", ("language", "mode")) if node else {}
    if (language := reader.text(keys.get("language"), "`language`") or "jq") != "jq":
        reader.reporter.add(
            UNSUPPORTED_FEATURE, keys["language"], f"Expressions are jq, not {quote(language)}."
        )
        return None
    return reader.choice(keys.get("mode"), "`mode`", ("strict", "loose")) == "loose"


def _arguments(root: MapNode) -> dict[str, Expr]:
    run = Name("run")
    workflow = record(
        id=member(run, "id"),
        definition=as_written(root),
        input=Name("inputs"),
        startedAt=helper("moment", at=member(run, "started_at")),
    )
    runtime = record(name=Const("workfile"), version=Const(REVISION), metadata=Const({}))
    return {"workflow": workflow, "runtime": runtime, "context": Name(CONTEXT)}


def _workflow(unit: Unit) -> Workflow:
    keys = unit.keys
    place = TaskScope(unit, Name("inputs"), {name: unit.arguments[name] for name in ("workflow", "runtime")})
    entries = entries_of(place, keys.get("do"), "`do`")
    schedule = Schedule(replace(place, data=NULL, arguments={}), [key.text for _, key, _ in entries])
    if "schedule" in keys:
        schedule.read(keys["schedule"])
    first, data = _first_steps(place)

    def opening() -> nodes.Steps:
        """Only the tasks can tell whether `$context` is ever read."""
        variables = {"_context": (CONTEXT, data)} if unit.pinned.reads_context else {}
        variables |= {"_first": (START, CONTINUE)} if schedule.starts else {}
        return (
            *first,
            *(nodes.Assign(id=place.claim(id), name=n, value=v) for id, (n, v) in variables.items()),
        )

    inside = replace(place, data=data, arguments=unit.arguments, pointer="/do")
    body = lower_workflow(inside, entries, Opening(opening, Name(START), frozenset(schedule.starts)))
    return Workflow(
        name=text_of(unit.document.get("name")) or "",
        body=structs.replace(
            body,
            timeout=data_flow.timeout_of(place, keys),
            restate=data_flow.problem_at(""),
            announce=workflow_events(unit),
        ),
        result=types.JSON,
        inputs=_described_inputs(keys.get("input")),
        triggers=tuple(schedule.entries),
        open_input=True,
        namespace=text_of(unit.document.get("namespace")),
        labels=read_labels(unit.reader, keys.get("x-labels"), replace(place, arguments={}).value),
    )


def _first_steps(place: TaskScope) -> tuple[nodes.Steps, Expr]:
    """The steps of the workflow's `input`, and where any state can read their result."""
    node, here = place.unit.keys.get("input"), data_flow.with_needs(replace(place, pointer="/input"))
    taken = data_flow.shaped(here, "input", node)
    if node is None or not taken.steps:
        return (), place.data
    *earlier, last = taken.steps
    assert isinstance(last, nodes.Compute)
    return data_flow.finished(
        here, node, (*earlier, nodes.Assign(id=last.id, name=_INPUT, value=last.value))
    ), Name(_INPUT)


def _described_inputs(node: Node | None) -> types.Object:
    """Enough of the schema for a form, and for `-i code=007` to stay text."""
    written = node.members.get("schema") if isinstance(node, MapNode) else None
    document = written and data_flow.schema_document(written)
    schema = to_value(document) if isinstance(document, MapNode) else {}
    properties = schema.get("properties")
    kinds: dict[str, types.Type] = {"string": types.STRING, "integer": types.INT}
    kinds_by_name = {
        name: kinds.get(str(rule.get("type")), types.JSON)
        for name, rule in (properties.items() if isinstance(properties, dict) else ())
        if isinstance(rule, dict)
    }
    return types.Object({name: types.Field(kind) for name, kind in kinds_by_name.items()})
