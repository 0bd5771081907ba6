"""Data in a test file. `{$typed: {decimal: "19.90"}}` gives a type to a value whose place declares none."""

from collections.abc import Callable
from pathlib import Path
from typing import Final

from workfile_celery.formats.tree import ListNode, MapNode, Node, Scalar, to_written
from workfile_celery.plan.typed import BY_TAG, DateText, DecimalText, FileText, Typed, UuidText, typed
from workfile_celery.plan.types import FILE, placeholder
from workfile_celery.plan.values import Value
from workfile_celery.testing import files

OPERATOR: Final = "$typed"
_KINDS: Final[dict[str, type[Typed]]] = {
    tag: kind for tag, kind in BY_TAG.items() if issubclass(kind, Typed) and kind is not FileText
}


def operand(node: Node, operator: str) -> Node | None:
    return node.members.get(operator) if isinstance(node, MapNode) and len(node.members) == 1 else None


def data_of(
    node: Node, fault: Callable[[Node, str], object] = lambda *_: None, folder: Path = Path()
) -> Value:
    """Return the data for a conformer, which alone knows whether `19.90` is a decimal or a float.

    The path of a `$file` starts at `folder`.
    """
    if given := operand(node, files.OPERATOR):
        try:
            return files.file_of(given, folder)
        except ValueError as error:
            fault(given, f"`{files.OPERATOR}` cannot be read: {error}.")
            return placeholder(FILE)
    if given := operand(node, OPERATOR):
        try:
            return _typed(given)
        except ValueError as error:
            fault(given, f"`{OPERATOR}` cannot be read: {error}.")
            return None
    if isinstance(node, MapNode):
        return {key: data_of(member, fault, folder) for key, member in node.members.items()}
    return (
        [data_of(item, fault, folder) for item in node.items]
        if isinstance(node, ListNode)
        else to_written(node)
    )


def _typed(given: Node) -> Value:
    for tag, kind in _KINDS.items():
        if isinstance(text := operand(given, tag), Scalar):
            if issubclass(kind, DecimalText | UuidText | DateText):
                return kind.parse(text.text)
            return typed(kind.restore(text.text).python())
    raise ValueError(
        f'it takes one type and its text, as in {{decimal: "19.90"}}, of {", ".join(sorted(_KINDS))}'
    )


def as_written(value: Typed) -> Value:
    if type(value) is FileText:
        return files.described(value)
    return {OPERATOR: {value.tag: value.stored()}}
