"""The front door: any source format in, a report out. Bad input never raises."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import structs

from workfile_celery.errors import WorkfileError
from workfile_celery.formats import files, plans
from workfile_celery.formats.callees import PLAN_GROWTH, Callees
from workfile_celery.formats.diagnostics import RESOLUTION, SYNTAX, Abandoned, Report, Reporter
from workfile_celery.formats.notifications import is_notification_workflow, load_definition
from workfile_celery.formats.serverless import is_serverless
from workfile_celery.formats.tree import MapNode, to_value
from workfile_celery.formats.workfile.document import compile_workfile
from workfile_celery.formats.yaml import strict_json
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.manifest import Catalog
from workfile_celery.plan.typed import untyped
from workfile_celery.plan.values import Fault, Value
from workfile_celery.plan.workflow import Plan


@runtime_checkable
class KnowsNames(Protocol):
    """A catalog that can also tell the name which a workflow with a namespace has in the deployment."""

    def name_for(self, namespace: str, name: str, /) -> str: ...


def compile_file(path: Path, catalog: Catalog, limits: Limits) -> Report:
    try:
        data = files.read_bounded(path, limits.definition_bytes * PLAN_GROWTH, regular_only=False)
    except files.Unreadable as reason:
        reporter = Reporter(files.display(path))
        reporter.add_unseen(RESOLUTION, f"The file cannot be read: {reason}.")
        return reporter.report()
    return compile_source(data, path, catalog, limits)


def compile_source(data: bytes | str, path: Path, catalog: Catalog, limits: Limits) -> Report:
    """`path` names the source, and is what its callees and template files are relative to."""
    reporter = Reporter(files.display(path))
    return reporter.report(Callees(catalog, limits, _front_end).compile(data, path, reporter).draft)


def _front_end(data: bytes | str, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    with suppress(Abandoned):
        plan = _attempt(data, path, reporter, callees)
        return _named(plan, callees.catalog) if plan and not reporter.faults else plan
    return None


def _named(plan: Plan, catalog: Catalog) -> Plan:
    workflow = plan.workflow
    if workflow.namespace is None or not isinstance(catalog, KnowsNames):
        return plan
    name = catalog.name_for(workflow.namespace, workflow.declared_name)
    return structs.replace(plan, workflow=structs.replace(workflow, name=name))


def _attempt(data: bytes | str, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    try:
        return _compile(data, path, reporter, callees)
    except WorkfileError as error:
        # The catalog could not answer, because a connector is broken.
        reporter.add_unseen(RESOLUTION, error.message)
        return None
    except RecursionError:
        # Each kind of nesting has its limit, but calls, steps, types and expressions can add up.
        message = "Calls, steps, types and expressions are together nested too deeply to check."
        reporter.add_unseen(SYNTAX, message)
        return None


def _compile(data: bytes | str, path: Path, reporter: Reporter, callees: Callees) -> Plan | None:
    limits = callees.limits
    if len(data) <= limits.definition_bytes * PLAN_GROWTH:
        files.read_source(data, reporter)
        if printed := _printed_plan(reporter.source):
            return plans.compile_plan(printed, reporter, callees.catalog)
    # Counted as UTF-8, so that the encoding does not decide.
    size = len(reporter.source.encode(errors="replace")) if reporter.source else len(data)
    if size > limits.definition_bytes:
        message = f"The file is larger than {limits.definition_bytes} bytes (limits.definition_bytes)."
        reporter.add_unseen(SYNTAX, message)
        return None
    root = load_definition(reporter, limits)
    if isinstance(root, MapNode) and plans.is_plan(set(root.members)):
        return plans.compile_plan(to_value(root), reporter, callees.catalog)
    if isinstance(root, MapNode) and is_serverless(root):
        # Imported late, since most files are not of this format.
        from workfile_celery.formats.serverless.document import compile_serverless

        return compile_serverless(root, path, reporter, callees)
    if isinstance(root, MapNode) and is_notification_workflow(root):
        # Imported late, since it loads jsonschema.
        from workfile_celery.formats.notifications.document import compile_notifications

        return compile_notifications(root, path, reporter, callees)
    return compile_workfile(root, path, reporter, callees)


def _printed_plan(source: str) -> dict[str, Value] | None:
    """A plan in JSON, which can be larger and deeper than the limits on its source."""
    if '"plan_format"' not in source:
        return None
    try:
        data = untyped(strict_json(source))
    except (ValueError, RecursionError, Fault):
        return None
    return data if isinstance(data, dict) and plans.is_plan(set(data)) else None
