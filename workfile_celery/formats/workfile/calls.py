"""`wf.call`: the callee is compiled with its caller, and pinned into the caller's plan."""

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.callees import Compiled, Unresolved
from workfile_celery.formats.diagnostics import RESOLUTION
from workfile_celery.formats.workfile.actions import pin_action
from workfile_celery.formats.workfile.scope import Lowered, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import MakeMap


def lower_call(step: Step) -> Lowered:
    scope, unit = step.scope, step.scope.unit
    compiled = _callee(step)
    if compiled is None or compiled.draft is None:
        scope.projection(step.keys.get("with"), "`with`", "an input name", binds=False)
        return Lowered(nodes.Call(id=step.id, callee="", inputs=MakeMap({})), UNKNOWN)
    plan, callee = compiled.draft, compiled.draft.workflow
    if callee.triggers:
        message = f"`{callee.name}` has `on`, so only its triggers can start it."
        unit.reader.fault(
            step.subject, message, "Move the shared steps to a file without `on`, and call that."
        )
    given = unit.reader.map(step.keys.get("with"), "`with`")
    inputs = MakeMap({})
    if given is not None or "with" not in step.keys:
        inputs = scope.members(given, callee.inputs, step.subject, "input", f"`{callee.name}`")
    for manifest in plan.actions.values():
        pin_action(scope, manifest, step.subject)
    unit.called |= {**plan.callees, compiled.key: callee}
    return Lowered(nodes.Call(id=step.id, callee=compiled.key, inputs=inputs), callee.result)


def _callee(step: Step) -> Compiled | None:
    unit = step.scope.unit
    subject = unit.reader.text(step.subject, "The callee of `wf.call`")
    if subject is None:
        return None
    try:
        compiled = unit.callees.resolve(subject, unit.path)
    except Unresolved as error:
        unit.reporter.add(RESOLUTION, step.subject, error.message, error.help)
        return None
    unit.reporter.include(compiled.faults)
    return compiled
