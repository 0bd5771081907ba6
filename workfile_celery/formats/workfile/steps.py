"""Step lists: classifying each body, handing it to its construct, and binding the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from workfile_celery.expressions.relations import UNKNOWN
from workfile_celery.formats.diagnostics import quote
from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, is_null
from workfile_celery.formats.workfile import actions, agent, branches, calls, loops, results, templates, waits
from workfile_celery.formats.workfile.modifiers import MODIFIERS, with_modifiers
from workfile_celery.formats.workfile.operations import DATA_HELP, operation_keys
from workfile_celery.formats.workfile.reader import step_ids
from workfile_celery.formats.workfile.scope import Block, Lowered, Scope, Step
from workfile_celery.formats.workfile.unit import Binding
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Const
from workfile_celery.plan.spelling import did_you_mean


@dataclass(frozen=True)
class _Kind:
    """Its own keys, of which some are `required`, and the modifiers that it permits besides `when`."""

    lower: Callable[[Step], Lowered]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    modifiers: tuple[str, ...] = ()


_SCOPED: Final = ("on_fail", "recovery")
_TIMED: Final = (*_SCOPED, "timeout")
ACTION: Final = _Kind(actions.lower_action, modifiers=tuple(MODIFIERS - {"recovery"}))
CONSTRUCTS: Final = {
    "wf.value": _Kind(results.lower_value),
    "wf.render": _Kind(templates.lower_render, optional=("with", "escape")),
    "wf.route": _Kind(branches.lower_route, ("cases",), ("else",), _SCOPED),
    "wf.choose": _Kind(branches.lower_choose, (), ("else",), _SCOPED),
    "wf.parallel": _Kind(branches.lower_parallel, (), ("on_branch_fail", "mode"), _TIMED),
    "wf.for_each": _Kind(
        loops.lower_for_each, ("as", "steps"), ("concurrency", "on_iteration_fail", "retain"), _TIMED
    ),
    "wf.repeat": _Kind(loops.lower_repeat, ("max",), ("while", "until", "every", "retain"), _TIMED),
    "wf.wait": _Kind(waits.lower_wait),
    "wf.wait_for": _Kind(
        waits.lower_wait_for,
        optional=("match", "timeout", "lookback", "steps", "connection", "links"),
        modifiers=("on_fail",),
    ),
    "wf.call": _Kind(calls.lower_call, (), ("with",), ("timeout", "on_fail", "catch")),
    "wf.agent": _Kind(
        agent.lower_agent,
        ("output", "max_turns"),
        ("with", "tools", "model"),
        ("timeout", "on_fail", "on_unknown", "catch"),
    ),
    "wf.stop": _Kind(results.lower_stop, optional=("result",)),
    "wf.fail": _Kind(results.lower_fail, optional=("message", "details")),
}
_FAULTY: Final = Lowered(nodes.Compute(id="", value=Const(None)), UNKNOWN)


def lower_steps(scope: Scope, node: Node | None, what: str) -> Block:
    reader = scope.unit.reader
    scope = scope.explain(step_ids(node), "is declared by a later step")
    steps: dict[str, nodes.Node] = {}
    bindings: dict[str, Binding] = {}
    for item in reader.items(node, what) or []:
        if not isinstance(item, MapNode) or len(item.members) != 1:
            scope = _refuse_shape(scope, item)
            continue
        [key], [body] = item.keys.values(), item.members.values()
        name = key.text
        if name in steps:
            reader.fault(key, f"There is already a step {quote(name)} in this list.", "Choose another id.")
        elif "." in name:
            help = f"Nest the operation under an id: `- my_step: {{{name}: ...}}`."
            reader.fault(key, f"{quote(name)} is an operation key, where the step's id should be.", help)
            continue
        is_free = name not in steps and scope.declare(key, "a step id")
        lowered = _lower_body(scope.explain([name], "is this step, which has no value yet"), key, body)
        steps[name] = lowered.node
        if not is_free:
            # Readers of the name could mean either binding.
            scope = scope.bind(name, UNKNOWN)
        elif lowered.type is None:
            scope = scope.explain([name], "is a step that has no readable binding")
        else:
            scope.unit.budget.admit(lowered.type, key)
            bindings[name] = Binding(lowered.type, key)
            scope = _explain_inner(scope.bind(name, lowered.type), lowered.node)
    if isinstance(node, MapNode):
        scope = scope.bind_all({name: Binding(UNKNOWN, node) for name in node.members})
    return Block(tuple(steps.values()), bindings, scope)


def _refuse_shape(scope: Scope, item: Node) -> Scope:
    message = "A step is a map with exactly one entry: its id, and its body."
    if not isinstance(item, MapNode) or not item.members:
        scope.unit.reader.fault(item, message, "Write `- my_step: ...`.")
        return scope.bind(item.text, UNKNOWN) if isinstance(item, Scalar) else scope
    first, second, *_ = item.keys.values()
    if second.text in MODIFIERS or "." in second.text or is_null(item.members[first.text]):
        help = f"Indent {quote(second.text)} further, so that it is inside {quote(first.text)}."
        names = [first.text]
    else:
        help, names = "Start each step with its own `- `.", list(item.members)
    scope.unit.reader.fault(second, message, help)
    return scope.bind_all({name: Binding(UNKNOWN, item) for name in names if scope.env.lookup(name) is None})


def _explain_inner(scope: Scope, node: nodes.Node) -> Scope:
    inner = {step.id for _, steps in nodes.blocks(node) for step in steps}
    unexplained = [name for name in inner if scope.env.explanation(name) is None]
    return scope.explain(unexplained, f"is inside the step `{node.id}`, and is not visible outside it")


def _lower_body(scope: Scope, key: Scalar, body: Node) -> Lowered:
    reader = scope.unit.reader
    if isinstance(body, Scalar) and body.value is None and not body.text:
        reader.fault(key, f"The step {quote(key.text)} has no body.", "Give it an operation or a value.")
        return _FAULTY
    operations = operation_keys(body) if isinstance(body, MapNode) else []
    if not isinstance(body, MapNode) or not operations:
        return _lower_compact(scope, key, body)
    if len(operations) > 1:
        message = f"A step has one operation key, and this one also has {quote(operations[0].text)}."
        reader.fault(operations[1], message, f"Split it into two steps. {DATA_HELP}")
        return _FAULTY
    [operation] = operations
    subject = body.members[operation.text]
    if not operation.text.startswith("wf."):
        if isinstance(subject, MapNode) or is_null(subject):
            return _lower_operation(scope, key.text, body, operation, ACTION)
        found = "a list" if isinstance(subject, ListNode) else "a scalar"
        message = (
            f"{quote(operation.text)} reads as an action, whose arguments are a map or null, not {found}."
        )
        reader.fault(subject, message, DATA_HELP)
    elif operation.text in CONSTRUCTS:
        return _lower_operation(scope, key.text, body, operation, CONSTRUCTS[operation.text])
    else:
        message = f"There is no construct {quote(operation.text)}."
        reader.fault(operation, message, did_you_mean(operation.text, CONSTRUCTS) or DATA_HELP)
    return _FAULTY


def _lower_compact(scope: Scope, key: Scalar, body: Node) -> Lowered:
    if isinstance(body, MapNode) and (found := [name for name in body.members if name in MODIFIERS]):
        help = "Add the operation, or put the map under an explicit `wf.value` if it is data."
        if unprefixed := [name for name in body.members if f"wf.{name}" in CONSTRUCTS]:
            help = (
                f"Did you mean `wf.{unprefixed[0]}`? If the map is data, put it under an explicit `wf.value`."
            )
        message = f"`{found[0]}` is a step modifier, but this step has no operation key."
        scope.unit.reader.fault(body.keys[found[0]], message, help)
        return _FAULTY
    return results.lower_value(Step(key.text, key, body, {}, scope, scope))


def _lower_operation(scope: Scope, step_id: str, body: MapNode, operation: Scalar, kind: _Kind) -> Lowered:
    reader = scope.unit.reader
    what = "an action step" if kind is ACTION else f"`{operation.text}`"
    allowed = {operation.text, "when", *kind.required, *kind.optional, *kind.modifiers}
    misplaced = [name for name in body.members if name in MODIFIERS and name not in allowed]
    for name in misplaced:
        reader.fault(body.keys[name], f"The modifier `{name}` is not permitted on {what}.")
    found = reader.fields(body, what, allowed.union(misplaced), kind.required, extensions=True, at=operation)
    keys = {name: member for name, member in found.items() if name in allowed}
    guard = scope.condition(keys["when"]) if "when" in keys else None
    passed, failed = (
        (scope.narrow(guard.when_true), scope.narrow(guard.unless_false)) if guard else (scope, scope)
    )
    step = Step(step_id, operation, keys[operation.text], keys, passed, failed)
    modifiers = {name: keys[name] for name in kind.modifiers if name in keys}
    return with_modifiers(kind.lower(step), step, guard, modifiers)
