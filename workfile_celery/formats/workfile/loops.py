"""`wf.for_each` and `wf.repeat`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

from workfile_celery.expressions.relations import UNKNOWN, non_null, outline
from workfile_celery.formats.tree import ListNode, Scalar
from workfile_celery.formats.workfile.modifiers import ERROR, ON_FAILURE
from workfile_celery.formats.workfile.scope import Block, Lowered, Step
from workfile_celery.formats.workfile.unit import closed_object, types_of
from workfile_celery.plan import nodes, types
from workfile_celery.plan.types import Type

_RETAIN: Final[tuple[nodes.Retain, ...]] = ("all", "failed", "none")
_CURRENT_ITEM: Final = closed_object({"index": types.INT})
_CURRENT_PASS: Final = closed_object({"index": types.INT, "previous": types.JSON})
_ANY_LIST: Final = types.ListOf(types.JSON)


def scope_type(block: Block, on_fail: nodes.OnChildFail, given: Mapping[str, Type] = {}) -> Type:
    """An iteration or a branch as a value. One that fails and is kept may lack any of its steps."""
    steps = types_of(block.bindings)
    if on_fail == "continue":
        steps = {name: types.nullable(bound) for name, bound in steps.items()}
    return closed_object({**given, **steps, "error": types.nullable(ERROR)})


def lower_for_each(step: Step) -> Lowered:
    scope, keys, reader = step.scope, step.keys, step.scope.unit.reader
    source = scope.expression(step.subject)
    given, shape = non_null(source.type), outline(source.type)
    items = scope.coerce(step.subject, source, given if isinstance(given, types.ListOf) else _ANY_LIST)
    item_type = (
        shape.item if isinstance(shape, types.ListOf) else shape if isinstance(shape, types.Json) else UNKNOWN
    )
    policy = reader.choice(keys.get("on_iteration_fail"), "`on_iteration_fail`", ON_FAILURE) or "fail"
    name = keys.get("as")
    is_named = name is not None and scope.declare(name, "the name of the item")
    item_name = name.text if isinstance(name, Scalar) else ""
    inner = scope.bind("current", _CURRENT_ITEM).bind(item_name, item_type if is_named else UNKNOWN)
    block = (inner if item_name else replace(inner, hides_a_name=True)).block(keys.get("steps"))
    node = nodes.ForEach(
        id=step.id,
        items=items.expr,
        item_name=item_name,
        steps=block.steps,
        concurrency=reader.integer(keys.get("concurrency"), "`concurrency`") or 1,
        on_iteration_fail=policy,
        retain=reader.choice(keys.get("retain"), "`retain`", _RETAIN) or "all",
    )
    is_readable = is_named and isinstance(keys.get("steps"), ListNode)
    iteration = scope_type(block, policy, {item_name: item_type}) if is_readable else UNKNOWN
    counts = dict.fromkeys(("count", "succeeded", "failed"), types.INT)
    return Lowered(node, closed_object({**counts, "iterations": types.ListOf(iteration)}))


def lower_repeat(step: Step) -> Lowered:
    scope, keys, reader = step.scope, step.keys, step.scope.unit.reader
    before = scope.bind("current", _CURRENT_PASS)
    proceed = before.condition(keys["while"]).expr if "while" in keys else None
    block = before.block(step.subject, "`wf.repeat`")
    is_readable = isinstance(step.subject, ListNode)
    node = nodes.Repeat(
        id=step.id,
        steps=block.steps,
        max=reader.integer(keys.get("max"), "`max`") or 1,
        until=block.scope.condition(keys["until"]).expr if "until" in keys and is_readable else None,
        every=scope.optional_duration(keys.get("every"), "`every`"),
        retain=reader.choice(keys.get("retain"), "`retain`", _RETAIN) or "all",
        proceed=proceed,
    )
    one_pass = scope_type(block, "fail") if is_readable else UNKNOWN
    last = types.nullable(one_pass) if proceed and is_readable else one_pass
    members = {"count": types.INT, "last": last, "iterations": types.ListOf(one_pass)}
    return Lowered(node, closed_object(members))
