"""`wf.wait` and `wf.wait_for`."""

from collections.abc import Collection
from typing import Final

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, text_of
from workfile_celery.formats.workfile.links import read_links, with_urls
from workfile_celery.formats.workfile.operations import operation_keys
from workfile_celery.formats.workfile.reader import has_expression, is_extension, step_ids
from workfile_celery.formats.workfile.scope import Lowered, Scope, Step
from workfile_celery.formats.workfile.sources import read_subscription
from workfile_celery.formats.workfile.unit import closed_object, types_of
from workfile_celery.formats.workfile.values import FAULTY
from workfile_celery.plan import nodes, times, types
from workfile_celery.plan.expressions import Const, Expr

_STATUS: Final = types.Enum(("received", "timed_out"))


def lower_wait(step: Step) -> Lowered:
    scope, reader = step.scope, step.scope.unit.reader
    faults = reader.reporter.faults
    keys = (
        reader.fields(step.subject, "`wf.wait`", ("for", "until"))
        if isinstance(step.subject, MapNode)
        else {}
    )
    if len(keys) != 1 and reader.reporter.faults == faults:
        message = "`wf.wait` takes exactly one of `for` and `until`."
        reader.fault(step.subject, message, "Write `{for: 30s}`, or `{until: ...}` with a timestamp.")
    if "until" in keys:
        return Lowered(nodes.Wait(id=step.id, mode="until", time=_timestamp(scope, keys["until"])), None)
    time = scope.optional_duration(keys.get("for"), "`for`") or FAULTY.expr
    return Lowered(nodes.Wait(id=step.id, mode="for", time=time), None)


def _timestamp(scope: Scope, node: Node) -> Expr:
    if has_expression(node):
        return scope.typed(node, types.TIMESTAMP)
    try:
        return Const(times.format_timestamp(times.parse_timestamp(text_of(node) or "")))
    except ValueError as error:
        scope.unit.reader.fault(node, f"`until` needs a timestamp, and {error}.")
        return FAULTY.expr


def lower_wait_for(step: Step) -> Lowered:
    keys, reader = step.keys, step.scope.unit.reader
    before = step.scope.explain(
        step_ids(keys.get("steps")), "is a step that runs after the wait has subscribed"
    )
    subscription, payload = nodes.Subscription(FAULTY.expr, UNKNOWN), UNKNOWN
    if subject := reader.map(step.subject, "The trigger of `wf.wait_for`"):
        for name, key in subject.keys.items():
            if is_extension(name):
                reader.ignore_extension(key)
            elif "." not in name and operation_keys(subject):
                message = "`wf.wait_for` holds one trigger and its configuration, and nothing else."
                reader.fault(key, message, "Put its other keys beside `wf.wait_for`.")
        subscription, payload = read_subscription(before, subject, keys, "`wf.wait_for`")
    own = {"status": _STATUS, "event": types.nullable(payload)}
    links = read_links(before, keys, subscription.payload)
    if links:
        own["link"] = types.nullable(types.Enum(tuple(links)))
    inside = with_urls(step, links).explain(own, "is not known until the wait ends")
    block = inside.block(keys.get("steps"))
    for at in _step_keys(keys.get("steps"), own):
        reader.fault(at, f"`{at.text}` is a member of the wait itself.", "Choose another id.")
    node = nodes.WaitFor(
        id=step.id,
        subscription=subscription,
        steps=block.steps,
        expires_after=before.optional_duration(keys.get("timeout"), "`timeout`"),
        links=links,
    )
    return Lowered(node, closed_object(types_of(block.bindings) | own))


def _step_keys(steps: Node | None, names: Collection[str]) -> list[Scalar]:
    items = steps.items if isinstance(steps, ListNode) else []
    return [
        item.keys[name] for item in items if isinstance(item, MapNode) for name in names if name in item.keys
    ]
