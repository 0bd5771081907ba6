"""`wf.value`, `wf.stop` and `wf.fail`: the steps that only give a result."""

import re

from workfile_celery.formats.tree import is_null, text_of
from workfile_celery.formats.workfile.reader import has_expression
from workfile_celery.formats.workfile.scope import Lowered, Step
from workfile_celery.formats.workfile.values import FAULTY
from workfile_celery.plan import nodes, types

# No glob signs, so that `catch` can name every code exactly.
_CODE = re.compile(r"[^\s*?\[\]]+")


def lower_value(step: Step) -> Lowered:
    checked = step.scope.value(step.subject)
    return Lowered(nodes.Compute(id=step.id, value=checked.expr), checked.type)


def lower_stop(step: Step) -> Lowered:
    scope = step.scope
    result, bindings = scope.projection(step.keys.get("result"), "`result`", "an output name")
    scope.unit.stop_results.append(bindings)
    reason = None
    if text_of(step.subject) is not None:
        reason = scope.typed(step.subject, types.STRING)
    elif not is_null(step.subject):
        help = "Put the run's result under `result`, beside `wf.stop`."
        scope.unit.reader.fault(step.subject, "`wf.stop` takes null or a reason, which is a string.", help)
    return Lowered(nodes.Stop(id=step.id, result=result, reason=reason), None)


def lower_fail(step: Step) -> Lowered:
    scope, keys = step.scope, step.keys
    text = text_of(step.subject)
    if text is not None and (has_expression(step.subject) or _CODE.fullmatch(text)):
        code = scope.typed(step.subject, types.STRING)
    else:
        help = "Put the explanation under `message`, beside `wf.fail`."
        scope.unit.reader.fault(step.subject, "`wf.fail` takes an error code, such as `order.late`.", help)
        code = FAULTY.expr
    node = nodes.Fail(
        id=step.id,
        code=code,
        message=scope.typed(keys["message"], types.STRING) if "message" in keys else None,
        details=scope.value(keys["details"]).expr if "details" in keys else None,
    )
    return Lowered(node, None)
