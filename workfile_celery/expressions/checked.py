"""What checking gives: a plan expression, its static type, and every fault found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from workfile_celery.expressions.environment import NO_FACTS, Facts
from workfile_celery.expressions.relations import UNKNOWN, widen
from workfile_celery.plan import types
from workfile_celery.plan.expressions import Const, Expr, MakeList, MakeMap
from workfile_celery.plan.typed import Numeral
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value

SYNTAX: Final = "document.syntax"
STRUCTURE: Final = "document.structure"
REFERENCE: Final = "document.reference"
TYPE: Final = "document.type"
DOLLAR_SIGN: Final = "warning.dollar_sign"

_SCALARS: Final[dict[type, Type]] = {bool: types.BOOL, int: types.INT, float: types.NUMBER, str: types.STRING}


@dataclass(frozen=True, slots=True)
class Problem:
    """`start` and `end` are character offsets into the text that was checked.

    A `code` that starts with `warning.` changes no verdict, and leaves the expression fit to run.
    """

    code: str
    message: str
    start: int
    end: int
    help: str | None = None


@dataclass(frozen=True, slots=True)
class Checked:
    """`expr` must not be run if `problems` holds an error; `type` is `UNKNOWN` where one hides it.

    `when_true` and `when_false` go to `Environment.narrow`, as does `unless_false`, which holds if the
    expression is true and also if it faults. `start`, `end` and `parts` (the items of a list or map
    literal, the operands of `? :` and `??`) let `coerce` look inside and point at a part. `digits` are
    those of a literal number with a fraction, which a decimal keeps.
    """

    expr: Expr
    type: Type
    problems: tuple[Problem, ...] = ()
    when_true: Facts = NO_FACTS
    when_false: Facts = NO_FACTS
    unless_false: Facts = NO_FACTS
    start: int = 0
    end: int = 0
    parts: tuple["Checked", ...] = field(default=(), repr=False)
    digits: str | None = None


def failed(start: int, end: int, *problems: Problem) -> Checked:
    return Checked(Const(None), UNKNOWN, problems, start=start, end=end)


def literal(value: Value, start: int = 0, end: int = 0) -> Checked:
    """Plain JSON data, which is never evaluated."""
    if isinstance(value, list):
        return list_of([literal(item, start, end) for item in value], start, end)
    if isinstance(value, dict):
        return map_of({name: literal(member, start, end) for name, member in value.items()}, start, end)
    if type(value) is Numeral:
        return Checked(Const(float(value)), types.NUMBER, start=start, end=end, digits=value.digits)
    return Checked(Const(value), _SCALARS.get(type(value), types.NULL), start=start, end=end)


def list_of(items: Sequence[Checked], start: int = 0, end: int = 0) -> Checked:
    """A list literal. The problems of its items are not repeated in it."""
    item_type = widen(item.type for item in items)
    expr = MakeList(tuple(item.expr for item in items))
    return Checked(expr, types.ListOf(item_type), start=start, end=end, parts=tuple(items))


def map_of(members: Mapping[str, Checked], start: int = 0, end: int = 0) -> Checked:
    """A map literal, whose type is a closed object. The problems of its members are not repeated in it."""
    fields = {name: types.Field(member.type, required=True) for name, member in members.items()}
    expr = MakeMap({name: member.expr for name, member in members.items()})
    return Checked(expr, types.Object(fields, True), start=start, end=end, parts=tuple(members.values()))


def literal_digits(checked: Checked) -> str | None:
    """The digits of a number literal, and None for anything else."""
    if isinstance(checked.expr, Const) and type(checked.expr.value) in (int, float):
        return checked.digits or repr(checked.expr.value)
    return None


def literal_text(checked: Checked) -> str | None:
    """The text of a string literal, and None for anything else."""
    if isinstance(checked.expr, Const) and isinstance(checked.type, types.String):
        return str(checked.expr.value)
    return None
