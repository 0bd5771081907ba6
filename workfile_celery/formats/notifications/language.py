"""The `{{ }}` expressions, parsed straight into the plan's. None of them can fault on a value.

A path through anything but an object is null, an order between unlike values is false, and null is written
as nothing. A string that is one expression and nothing else has that expression's value, of whatever kind.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Final, TypeAlias

from workfile_celery.plan.expressions import Apply, Const, Expr, Member

# Gives the value of a path's first name. The second, if any, says which of its members is read.
Resolve: TypeAlias = Callable[[str, str | None], Expr]

_DEEPEST: Final = 32
_TOKEN: Final = re.compile(
    r"""\s*(?:
        (?P<number>-?[0-9]+(?:\.[0-9]+)?)
      | (?P<name>[^\W\d]\w*)
      | (?P<string>"(?:[^"\\]|\\.)*")
      | (?P<sign>[=!<>]=|&&|\|\||\}\}|[<>!().])
      | (?P<end>\Z)
      | (?P<other>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_LITERALS: Final = {"true": True, "false": False, "null": None}
_EQUALITIES: Final = {"==": "equal", "!=": "not_equal"}
# What `compare` gives when each holds.
_ORDERS: Final = {"<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1]}
_HINTS: Final = {
    "=": " Equality is `==`.",
    "'": " A string is written in double quotes.",
    '"': " The string is not closed.",
    "|": " Filters belong in templates; `or` is `||`.",
}


class Unparsable(Exception):
    """`start` and `end` are offsets into the text."""

    def __init__(self, message: str, start: int, end: int) -> None:
        super().__init__(message)
        self.message, self.start, self.end = message, start, end


def parse_template(text: str, resolve: Resolve) -> Expr:
    parts = _parts(text, resolve)
    if len(parts) == 1:
        return parts[0]
    return as_text(*parts) if parts else Const("")


def parse_expression(text: str, resolve: Resolve) -> Expr:
    """One expression, with or without its braces."""
    opened = re.match(r"\s*\{\{", text)
    parser = _Parser(text, opened.end() if opened else 0, resolve)
    expr = parser.expression()
    if opened:
        parser.expect("}}")
        parser.advance()
    if parser.kind != "end":
        raise parser.unexpected("the end, since this is a single expression")
    return expr


def as_text(*parts: Expr) -> Expr:
    return Apply("text", tuple(Apply("coalesce", (part, Const(""))) for part in parts))


def truthy(expr: Expr) -> Expr:
    return Apply("truthy", (expr,))


def _parts(text: str, resolve: Resolve) -> list[Expr]:
    parts: list[Expr] = []
    at = 0
    while (opened := text.find("{{", at)) >= 0:
        parts += [Const(text[at:opened])] if opened > at else []
        parser = _Parser(text, opened + 2, resolve)
        parts.append(parser.expression())
        parser.expect("}}")
        at = parser.end
    return parts + ([Const(text[at:])] if at < len(text) else [])


class _Parser:
    """From loosest to tightest: `||`, `&&`, equality, order, `!`, paths. Comparisons do not chain."""

    def __init__(self, text: str, at: int, resolve: Resolve) -> None:
        self._text, self._resolve, self._depth = text, resolve, 0
        self.end = at
        self.advance()

    def advance(self) -> None:
        found = _TOKEN.match(self._text, self.end)
        assert found
        assert found.lastgroup
        self.kind, self.token = found.lastgroup, found[found.lastgroup]
        self.start, self.end = found.span(found.lastgroup)

    def expect(self, sign: str) -> None:
        if self.token != sign:
            raise self.unexpected(f"`{sign}`")

    def unexpected(self, wanted: str) -> Unparsable:
        found = "the end of the text" if self.kind == "end" else f"`{self.token[:40]}`"
        return self._fault(f"Expected {wanted}, and found {found}.{_HINTS.get(self.token, '')}")

    def expression(self) -> Expr:
        return self._joined("||", "or", lambda: self._joined("&&", "and", self._equality))

    def _joined(self, sign: str, operation: str, operand: Callable[[], Expr]) -> Expr:
        operands = [operand()]
        while self._takes(sign):
            operands.append(operand())
        return operands[0] if len(operands) == 1 else Apply(operation, tuple(map(truthy, operands)))

    def _equality(self) -> Expr:
        left = self._order()
        for sign, operation in _EQUALITIES.items():
            if self._takes(sign):
                return Apply(operation, (left, self._order()))
        return left

    def _order(self) -> Expr:
        left = self._operand()
        for sign, holds in _ORDERS.items():
            if self._takes(sign):
                return Apply("in", (Apply("compare", (left, self._operand())), Const(holds)))
        return left

    def _operand(self) -> Expr:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise self._fault(f"The expression is nested more than {_DEEPEST} deep.")
        if self._takes("!"):
            expr: Expr = Apply("not", (truthy(self._operand()),))
        elif self._takes("("):
            expr = self.expression()
            self.expect(")")
            self.advance()
        elif self.kind == "name" and self.token not in _LITERALS:
            expr = self._path()
        else:
            expr = self._literal()
        self._depth -= 1
        return expr

    def _path(self) -> Expr:
        names = [self._name()]
        while self._takes("."):
            if len(names) == _DEEPEST:
                raise self._fault(f"The path has more than {_DEEPEST} names.")
            names.append(self._name())
        expr = self._resolve(names[0], names[1] if names[1:] else None)
        for name in names[1:]:
            expr = Member(expr, name)
        return expr

    def _name(self) -> str:
        name = self.token
        if self.kind != "name":
            raise self.unexpected("a name")
        self.advance()
        return name

    def _literal(self) -> Expr:
        if self.kind == "name":
            value = _LITERALS[self.token]
        elif self.kind == "number":
            if not math.isfinite(float(self.token)) or len(self.token) > 400:
                raise self._fault("The number is too large.")
            value = (float if "." in self.token else int)(self.token)  # type: ignore[assignment]
        elif self.kind == "string":
            try:
                value = json.loads(self.token, strict=False).encode().decode()
            except ValueError:
                raise self._fault("The string has an escape that JSON does not allow.") from None
        else:
            raise self.unexpected("a value")
        self.advance()
        return Const(value)

    def _takes(self, sign: str) -> bool:
        taken = self.token == sign
        if taken:
            self.advance()
        return taken

    def _fault(self, message: str) -> Unparsable:
        return Unparsable(message, self.start, self.end)
