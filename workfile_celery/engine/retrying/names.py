"""The bindings that a node reads."""

from collections.abc import Iterator
from typing import get_args

import msgspec

from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Const, Member, Name

_UNREAD = ("when", "reconcile", "announce", "restate")
_NODES = get_args(nodes.Node)


def names_read(node: nodes.Node) -> frozenset[str]:
    """By its own expressions, without its guard and the steps inside it."""
    own = (getattr(node, name) for name in node.__struct_fields__ if name not in _UNREAD)
    return frozenset(name for part in own for name in _names(part))


def _names(part: object) -> Iterator[str]:
    if isinstance(part, Name):
        yield part.name
    elif isinstance(part, (Const, *_NODES)) or part == Member(Name("current"), "index"):
        return
    elif isinstance(part, msgspec.Struct):
        yield from _names(msgspec.structs.astuple(part))
    elif isinstance(part, tuple | dict):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _names(inner)
