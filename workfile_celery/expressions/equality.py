"""`==`, `!=` and `in`: which operands can ever be equal, and the null tests that narrow."""

from dataclasses import replace

from workfile_celery.expressions.checked import TYPE, Checked, Problem, literal_text
from workfile_celery.expressions.coercion import MIXTURE_HELP, NULL_HELP, WRITTEN_AS_TEXT, coerce, unify
from workfile_celery.expressions.environment import NO_FACTS, Facts, Path
from workfile_celery.expressions.relations import UNKNOWN, assignable, may_be_null, non_null, outline
from workfile_celery.expressions.signatures import item_type
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Apply, Cast, Const, Expr, MakeList, Member, Name
from workfile_celery.plan.types import Type, describe


def path_of(expr: Expr) -> Path | None:
    """The path that `expr` reads, if reading one is all it does. `a.b` and `a['b']` are the same."""
    key: str | int | Path | None
    match expr:
        case Name(name=name):
            return (name,)
        # Below `json(...)` a member is read as it is, where a read by its type might give null.
        case Cast(of=of, to=to) if not isinstance(to, types.Json):
            return path_of(of)
        case Member(of=of, name=name):
            key = name
        case Apply(operation="index", operands=(of, Const(value=str() | int() as value))):
            key = value
        case Apply(operation="index", operands=(of, index)):
            key = path_of(index)
        case _:
            return None
    parent = path_of(of)
    return None if parent is None or key is None else (*parent, key)


def null_test(left: Checked, right: Checked) -> Facts:
    """What is known when the two differ: if one is `null`, the other's path and its prefixes are not."""
    for subject, other in ((left, right), (right, left)):
        # A faulty operand may be a misspelt `null`, and one slip should be one fault.
        if (isinstance(other.type, types.Null) or other.type is UNKNOWN) and (path := path_of(subject.expr)):
            return frozenset(path[:length] for length in range(1, len(path) + 1))
    return NO_FACTS


def comparable(left: Checked, right: Checked, problems: list[Problem]) -> tuple[Expr, Expr]:
    """The operands of an equality test, in forms that are equal as JSON exactly when they should be."""
    if _reads_text_as(left.type, right):
        return left.expr, _as(right, non_null(left.type), problems)
    if _reads_text_as(right.type, left):
        return _as(left, non_null(right.type), problems), right.expr
    if unified := unify(left, right):
        return _in_time_form(unified[0], right.type), _in_time_form(unified[1], left.type)
    if not (assignable(non_null(left.type), right.type) or assignable(non_null(right.type), left.type)):
        message = f"{describe(left.type)} and {describe(right.type)} can never be equal."
        help = "Nothing converts implicitly: convert one side, as with `string(...)` or `int(...)`."
        if {type(non_null(side.type)) for side in (left, right)} == {types.Decimal, types.Number}:
            message, help = "decimal and number cannot be compared.", MIXTURE_HELP
        problems.append(Problem(TYPE, f"Values of {message}", min(left.start, right.start), right.end, help))
    return left.expr, right.expr


def membership(item: Checked, collection: Checked, problems: list[Problem]) -> Expr:
    within = outline(collection.type)
    operands = (item.expr, collection.expr)
    if may_be_null(collection.type):
        message = f"`in` cannot search null, and this is {describe(collection.type)}."
        problems.append(Problem(TYPE, message, collection.start, collection.end, NULL_HELP))
    if isinstance(within, types.MapOf | types.Object):
        operands = (_as(item, types.STRING, problems), collection.expr)
    elif isinstance(within, types.ListOf | types.Json):
        held = item_type(within)
        if may_be_null(item.type) and not types.admits_null(held) and not _is_mixed(held):
            message = f"`in` cannot find null in {describe(within)}, and this is {describe(item.type)}."
            problems.append(Problem(TYPE, message, item.start, item.end, NULL_HELP))
        operands = _list_operands(item, collection, held, problems)
    elif within is not UNKNOWN and not isinstance(within, types.Never):
        help = "Search text with `contains(text, part)`." if assignable(within, types.STRING) else None
        message = f"`in` needs a list or a map on its right, not {describe(within)}."
        problems.append(Problem(TYPE, message, collection.start, collection.end, help))
    return Apply("in", operands)


def _list_operands(item: Checked, listed: Checked, held: Type, problems: list[Problem]) -> tuple[Expr, Expr]:
    if isinstance(listed.expr, MakeList) and _has_literal_form(item.type):
        return item.expr, MakeList(tuple(comparable(item, part, problems)[1] for part in listed.parts))
    sought, _ = comparable(item, replace(listed, expr=Name("item"), type=held, parts=()), problems)
    if _is_mixed(held) and _is_time(item.type):
        return sought, Apply("canonical_time", (listed.expr,))
    return sought, listed.expr


def _is_mixed(t: Type) -> bool:
    """Whether a string among its values may or may not be a time."""
    return isinstance(non_null(t), types.Json | types.Anything | types.Either)


def _is_time(t: Type) -> bool:
    return isinstance(non_null(t), types.Timestamp | types.Duration)


def _has_literal_form(t: Type) -> bool:
    return isinstance(non_null(t), WRITTEN_AS_TEXT)


def _reads_text_as(t: Type, other: Checked) -> bool:
    return _has_literal_form(t) and literal_text(other) is not None


def _as(operand: Checked, target: Type, problems: list[Problem]) -> Expr:
    coerced = coerce(operand, target, cast=False)
    problems += coerced.problems
    return coerced.expr


def _in_time_form(operand: Checked, other: Type) -> Expr:
    if _is_mixed(operand.type) and _is_time(other):
        return Apply("canonical_time", (operand.expr,))
    return operand.expr
