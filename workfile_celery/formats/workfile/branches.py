"""`wf.route`, `wf.choose` and `wf.parallel`."""

import re
from typing import Literal, TypeAlias

from workfile_celery.expressions.relations import UNKNOWN, non_null
from workfile_celery.formats.diagnostics import TYPE, quote
from workfile_celery.formats.tree import ListNode, MapNode, Scalar
from workfile_celery.formats.workfile.loops import scope_type
from workfile_celery.formats.workfile.modifiers import ON_FAILURE
from workfile_celery.formats.workfile.reader import step_ids
from workfile_celery.formats.workfile.scope import Block, Lowered, Step
from workfile_celery.formats.workfile.unit import closed_object
from workfile_celery.plan import nodes, types
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.spelling import did_you_mean
from workfile_celery.plan.typed import DateText, UuidText
from workfile_celery.plan.types import Type

CaseValue: TypeAlias = str | int | bool

_INTEGER = re.compile(r"-?[0-9]{1,100}")
_BOOLS = {"true": True, "false": False}
_ROUTED = types.String | types.Enum | types.Int | types.Bool | types.Uuid | types.Date


def lower_route(step: Step) -> Lowered:
    scope, unit = step.scope, step.scope.unit
    faults = unit.reporter.faults
    written = unit.reader.entries(step.keys.get("cases"), "`cases`")
    subject, subject_type = _route_subject(step, [key for key, _ in written])
    values = [_case_value(step, key, subject_type) for key, _ in written]
    is_readable = isinstance(step.keys.get("cases"), MapNode)
    if is_readable and "else" not in step.keys and unit.reporter.faults == faults:
        _check_coverage(step, subject_type, set(values))
    blocks: dict[CaseValue, Block] = {}
    # By value rather than by spelling, because the order of joining shows in the plan.
    for value, (key, steps) in sorted(zip(values, written, strict=True), key=lambda pair: repr(pair[0])):
        if value in blocks:
            unit.reader.fault(key, f"There is already a case for {quote(key.text)}.")
        blocks[value] = scope.block(steps, "A case")
    otherwise = scope.block(step.keys["else"], "`else`") if "else" in step.keys else None
    node = nodes.Route(
        id=step.id,
        subject=subject,
        cases=tuple(nodes.Case(value, block.steps) for value, block in blocks.items()),
        otherwise=otherwise.steps if otherwise else None,
    )
    scopes = [block.bindings for block in (*blocks.values(), otherwise) if block]
    return Lowered(node, unit.join_scopes(scopes, "in another branch") if is_readable else UNKNOWN)


def _route_subject(step: Step, keys: list[Scalar]) -> tuple[Expr, Type]:
    checked = step.scope.expression(step.subject)
    wanted = non_null(checked.type)
    if isinstance(wanted, types.Json):
        # The cases say what the value should be, and the run checks it.
        kinds = {type(key.value) for key in keys}
        wanted = types.BOOL if kinds == {bool} else types.INT if kinds == {int} else types.STRING
        if bool in kinds or int in kinds:
            wanted = wanted if len(kinds) == 1 else types.JSON
    if wanted is UNKNOWN or isinstance(wanted, _ROUTED):
        return step.scope.coerce(step.subject, checked, wanted).expr, wanted
    message = f"`wf.route` needs a string, an enum, an int or a bool, not {types.describe(checked.type)}."
    help = "Write every case as the same one of these." if isinstance(wanted, types.Json) else None
    if isinstance(wanted, types.Either):
        help = "Convert it to one type, as with `string(...)`."
    step.scope.unit.reporter.add(TYPE, step.subject, message, help)
    return checked.expr, UNKNOWN


def _case_value(step: Step, key: Scalar, subject: Type) -> CaseValue:
    """Keys are read by the subject's type, since JSON can only write them as strings."""
    unit, text = step.scope.unit, key.text
    if "{{" in text:
        unit.reader.fault(key, "A case must be a literal.", "To test expressions, use `wf.choose`.")
        return text
    help = None
    match subject:
        case types.Int() if type(key.value) is int:
            return key.value
        case types.Int() if _INTEGER.fullmatch(text):
            return int(text)
        case types.Bool() if isinstance(key.value, bool) or text in _BOOLS:
            return _BOOLS[text.lower()]
        case types.Enum(values=values) if text not in values:
            help = did_you_mean(text, values)
        case types.Uuid() | types.Date():
            try:
                return str((UuidText if isinstance(subject, types.Uuid) else DateText).parse(text))
            except ValueError as error:
                help = f"{str(error).capitalize()}."
        case types.Int() | types.Bool():
            pass
        case _:
            return text
    if text in ("else", "default"):
        help = "`else` goes beside `cases`, not inside it."
    unit.reporter.add(
        TYPE, key, f"The subject is {types.describe(subject)}, and is never {quote(text)}.", help
    )
    return text


def _check_coverage(step: Step, subject: Type, covered: set[CaseValue]) -> None:
    reader = step.scope.unit.reader
    if isinstance(subject, types.Enum | types.Bool):
        possible = {value: value for value in subject.values} if isinstance(subject, types.Enum) else _BOOLS
        if missing := [quote(name) for name, value in possible.items() if value not in covered]:
            message = f"This route has no case for {', '.join(missing[:8])}."
            reader.fault(step.operation, message, "Add the missing cases, or `else`.")
    elif subject is not UNKNOWN:
        message = (
            f"A route over {types.describe(subject)} needs `else`, for the values that it does not list."
        )
        reader.fault(step.operation, message, "`else: []` does nothing.")


def lower_choose(step: Step) -> Lowered:
    scope, unit = step.scope, step.scope.unit
    written = unit.reader.items(step.subject, "`wf.choose`")
    if written == []:
        unit.reader.fault(step.subject, "`wf.choose` needs at least one arm.")
    arms, scopes = [], []
    is_readable = isinstance(step.subject, ListNode)
    for item in written or []:
        keys = unit.reader.fields(item, "an arm", ("when", "steps"), ("when", "steps"))
        when = scope.condition(keys["when"]) if "when" in keys else None
        block = (scope.narrow(when.when_true) if when else scope).block(keys.get("steps"))
        scopes.append(block.bindings)
        is_readable = is_readable and when is not None and "steps" in keys
        if when:
            arms.append(nodes.Arm(when.expr, block.steps))
            scope = scope.narrow(when.when_false)
    otherwise = scope.block(step.keys["else"], "`else`") if "else" in step.keys else None
    joined = unit.join_scopes(scopes + ([otherwise.bindings] if otherwise else []), "in another arm")
    node = nodes.Choose(id=step.id, arms=tuple(arms), otherwise=otherwise.steps if otherwise else None)
    return Lowered(node, UNKNOWN if not is_readable else joined if otherwise else types.nullable(joined))


def lower_parallel(step: Step) -> Lowered:
    reader = step.scope.unit.reader
    mode: Literal["all", "race"] = reader.choice(step.keys.get("mode"), "`mode`", ("all", "race")) or "all"
    policy = reader.choice(step.keys.get("on_branch_fail"), "`on_branch_fail`", ON_FAILURE) or "fail"
    written = reader.entries(step.subject, "`wf.parallel`")
    if isinstance(step.subject, MapNode) and not written:
        reader.fault(step.subject, "`wf.parallel` needs at least one branch.")
    names = [name for key, steps in written for name in (key.text, *step_ids(steps))]
    scope = step.scope.explain(names, "belongs to a parallel branch, and branches cannot read each other")
    branches, members = {}, {}
    for key, steps in written:
        reader.name(key, "a branch name", binds=True)
        block = scope.block(steps, "A branch")
        branch = scope_type(block, policy) if isinstance(steps, ListNode) else UNKNOWN
        branches[key.text] = block.steps
        members[key.text] = types.nullable(branch) if mode == "race" else branch
    node = nodes.Parallel(id=step.id, branches=branches, mode=mode, on_branch_fail=policy)
    return Lowered(node, closed_object(members) if members else UNKNOWN)
