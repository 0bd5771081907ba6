"""Short ways to write plan expressions."""

from collections.abc import Iterator
from typing import Final

import msgspec

from workfile_celery.plan.expressions import Apply, Const, Expr, Foreign, If, MakeMap, Member, Name

NULL: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)


def helper(function: str, /, **arguments: Expr) -> Foreign:
    """A function of `expressions.languages.serverless`."""
    return Foreign("serverless", function, arguments)


def record(**members: Expr) -> MakeMap:
    return MakeMap(members)


def member(of: Expr, *names: str) -> Expr:
    for name in names:
        of = Member(of, name)
    return of


def apply(operation: str, *operands: Expr) -> Apply:
    return Apply(operation, operands)


def all_of(*conditions: Expr | None) -> Expr:
    given = tuple(condition for condition in conditions if condition not in (None, TRUE) and condition)
    return Apply("and", given) if len(given) > 1 else given[0] if given else TRUE


def any_of(*conditions: Expr) -> Expr:
    given = tuple(condition for condition in conditions if condition != FALSE)
    return Apply("or", given) if len(given) > 1 else given[0] if given else FALSE


def choose(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    return (
        then
        if test == TRUE or then is otherwise
        else otherwise
        if test == FALSE
        else If(test, then, otherwise)
    )


def is_reference(expr: Expr) -> bool:
    """Whether it costs nothing and cannot fault, so that it can be repeated wherever it is needed."""
    return isinstance(expr, Name) or expr == NULL or (isinstance(expr, Member) and is_reference(expr.of))


def names_in(part: object) -> Iterator[str]:
    if isinstance(part, Name):
        yield part.name
    elif isinstance(part, msgspec.Struct) and not isinstance(part, Const):
        yield from names_in(msgspec.structs.astuple(part))
    elif isinstance(part, tuple | list | dict):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from names_in(inner)
