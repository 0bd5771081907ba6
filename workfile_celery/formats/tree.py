"""A parsed document: JSON values that remember where in the text they were written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from workfile_celery.plan.typed import Numeral, Typed
from workfile_celery.plan.values import Value, kind_of


@dataclass(slots=True, eq=False)
class Scalar:
    """`text` is the content before typing; `style` is the opening quote or block sign, if any."""

    start: int
    end: int
    value: str | int | float | bool | None
    text: str
    style: str | None = None


@dataclass(slots=True, eq=False)
class ListNode:
    start: int
    end: int
    items: list["Node"]


@dataclass(slots=True, eq=False)
class MapNode:
    """A key that YAML would type, such as `404` or `true`, is known by its text."""

    start: int
    end: int
    members: dict[str, "Node"]
    keys: dict[str, Scalar]


# An alias is the very node that its anchor marks.
Node: TypeAlias = Scalar | ListNode | MapNode

_DIGITS = re.compile(r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*")
_ESCAPE = re.compile(
    r"\\(?:u[dD][89abAB]..\\u....|x(..)|u(....)|U(........)|([tnvfrNLP_ \t\n])|.)|\S", re.ASCII | re.DOTALL
)
_DOUBLED_QUOTE = re.compile(r"''|\S", re.ASCII)
_VISIBLE = re.compile(r"\S", re.ASCII)
_WIDE_SPACES = frozenset("NLP_")


def to_value(node: Node) -> Value:
    if isinstance(node, MapNode):
        return {key: to_value(member) for key, member in node.members.items()}
    if isinstance(node, ListNode):
        return [to_value(item) for item in node.items]
    return node.value


def to_written(node: Node) -> Value:
    """As `to_value`, for a conformer: a number with a fraction is a `Numeral`, which keeps its digits."""
    if isinstance(node, MapNode):
        return {key: to_written(member) for key, member in node.members.items()}
    if isinstance(node, ListNode):
        return [to_written(item) for item in node.items]
    return Numeral(node.text) if type(node.value) is float and _DIGITS.fullmatch(node.text) else node.value


def from_value(value: Value) -> Node:
    """A tree for data that has no source text."""
    if isinstance(value, dict):
        members = {str(key): from_value(member) for key, member in value.items()}
        return MapNode(0, 0, members, {key: Scalar(0, 0, key, key) for key in members})
    if isinstance(value, list):
        return ListNode(0, 0, [from_value(item) for item in value])
    return Scalar(0, 0, value if isinstance(value, int | float | Typed | None) else str(value), str(value))


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.value is None


def text_of(node: Node | None) -> str | None:
    """The node's value, if that is a string."""
    return node.value if isinstance(node, Scalar) and isinstance(node.value, str) else None


def kind_of_node(node: Node) -> str:
    if isinstance(node, Scalar):
        return kind_of(node.value)
    return "a map" if isinstance(node, MapNode) else "a list"


def scalars(node: Node) -> Iterator[Scalar]:
    """Every scalar value at or below the node. Keys are not values."""
    if isinstance(node, Scalar):
        yield node
    else:
        for child in node.items if isinstance(node, ListNode) else node.members.values():
            yield from scalars(child)


def descend(node: Node, path: tuple[str | int, ...]) -> Node:
    """The node at `path`, or the last one that exists on the way."""
    for part in path:
        if isinstance(node, MapNode) and isinstance(part, str) and part in node.members:
            node = node.members[part]
        elif isinstance(node, ListNode) and isinstance(part, int) and part < len(node.items):
            node = node.items[part]
        else:
            break
    return node


def pointers(root: Node) -> dict[Node, str]:
    """The JSON Pointer of each node's first occurrence. A key has the pointer of its value."""
    found: dict[Node, str] = {}

    def visit(node: Node, pointer: str) -> None:
        if node in found:
            return
        found[node] = pointer
        if isinstance(node, ListNode):
            for index, item in enumerate(node.items):
                visit(item, f"{pointer}/{index}")
        elif isinstance(node, MapNode):
            for key, member in node.members.items():
                below = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
                found.setdefault(node.keys[key], below)
                visit(member, below)

    visit(root, "")
    return found


def visible_spans(source: str, scalar: Scalar) -> list[tuple[int, int]]:
    """Where in the source each character of the scalar's text that is not white space was written.

    Quoting, folding and indentation only add or remove white space and escapes, so these align.
    """
    properties = _PROPERTIES.match(source, scalar.start, scalar.end)
    start, end = properties.end() if properties else scalar.start, scalar.end
    if scalar.style == '"':
        return [unit.span() for unit in _ESCAPE.finditer(source, start + 1, end - 1) if _is_visible(unit)]
    if scalar.style == "'":
        return [unit.span() for unit in _DOUBLED_QUOTE.finditer(source, start + 1, end - 1)]
    if scalar.style:
        start = source.find("\n", start) + 1
    return [unit.span() for unit in _VISIBLE.finditer(source, start, end)]


def count_visible(text: str) -> int:
    return len(text) - sum(map(text.count, " \t\n\r\f\v"))


def _is_visible(unit: re.Match[str]) -> bool:
    if code := unit[1] or unit[2] or unit[3]:
        return count_visible(chr(int(code, 16))) == 1
    return unit[4] is None or unit[4] in _WIDE_SPACES
