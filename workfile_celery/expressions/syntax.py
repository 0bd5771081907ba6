"""An expression as it was written, before any name or type is looked at."""

from dataclasses import dataclass
from typing import Final, TypeAlias

from workfile_celery.expressions.checked import SYNTAX, Problem
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value

MAX_CHARACTERS: Final = 20_000
MAX_DEPTH: Final = 64


class Malformed(Exception):
    def __init__(self, message: str, start: int, end: int, help: str | None = None) -> None:
        super().__init__(message)
        self.problem = Problem(SYNTAX, message, start, end, help)


@dataclass(frozen=True, slots=True)
class Word:
    """A name, map key or operator, and where it is."""

    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class _Node:
    start: int
    end: int
    depth: int

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            message = f"The expression is more than {MAX_DEPTH} levels deep."
            raise Malformed(message, self.start, self.end, "Move parts of it into steps of their own.")


@dataclass(frozen=True, slots=True)
class Literal(_Node):
    value: Value
    type: Type
    # Of a number with a fraction, as it was written.
    digits: str | None = None


@dataclass(frozen=True, slots=True)
class Reference(_Node):
    name: str


@dataclass(frozen=True, slots=True)
class Access(_Node):
    of: "Node"
    name: Word


@dataclass(frozen=True, slots=True)
class Index(_Node):
    of: "Node"
    key: "Node"


@dataclass(frozen=True, slots=True)
class ListLiteral(_Node):
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class MapLiteral(_Node):
    members: tuple[tuple[Word, "Node"], ...]


@dataclass(frozen=True, slots=True)
class Operator(_Node):
    """`?` has three operands. A chain of `&&`, `||` or `??` is one node."""

    symbol: Word
    operands: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Call(_Node):
    """A function, or with `subject` a method."""

    name: Word
    arguments: tuple["Node", ...]
    subject: "Node | None" = None


Node: TypeAlias = Literal | Reference | Access | Index | ListLiteral | MapLiteral | Operator | Call
