"""Bounds on what a small file can make large: types that share parts, and the plan that spells them out."""

from typing import Final

import msgspec

from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Reporter
from workfile_celery.formats.tree import Node
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.record import Record

# Work on a type this small is paid for by the text that uses it.
_FREE_NODES: Final = 500
_WORK_PER_NODE: Final = 4
# An object type takes three levels for each level of data.
_LEVELS_PER_DEPTH: Final = 3


class Budget:
    """Measures each shared part once, so that a bomb is refused without being expanded."""

    def __init__(self, reporter: Reporter, limits: Limits) -> None:
        self._reporter = reporter
        self._limits = limits
        self._work = 0
        # Keyed by id. Holding the part keeps its id from being reused.
        self._measured: dict[int, tuple[object, int, int]] = {}

    def measure(self, part: object) -> tuple[int, int]:
        """The nodes and the depth of a record or value, were it written out."""
        if not isinstance(part, Record | dict | tuple | list):
            return 0, 0
        if (known := self._measured.get(id(part))) is None:
            if isinstance(part, Record):
                children = [child for child in msgspec.structs.astuple(part) if child]
                own = 1
            else:
                children = list(part.values() if isinstance(part, dict) else part)
                own = len(children)
            sizes = [self.measure(child) for child in children]
            size, depth = sum(size for size, _ in sizes), max((depth for _, depth in sizes), default=0)
            known = self._measured[id(part)] = (part, own + size, 1 + depth)
        return known[1], known[2]

    def admit(self, part: object, at: Node) -> None:
        """Refuse a type that is too large to work with."""
        size, depth = self.measure(part)
        if size > self._limits.definition_nodes:
            self._refuse_size(at, "This type has")
        if depth > self._limits.definition_depth * _LEVELS_PER_DEPTH:
            self.refuse_depth(at)

    def spend(self, part: object, at: Node, times: int = 1) -> None:
        """Admit a type, and count the work of going through it."""
        self.admit(part, at)
        self._work += max(0, self.measure(part)[0] * times - _FREE_NODES)
        if self._work > self._limits.definition_nodes * _WORK_PER_NODE:
            self._refuse_size(at, "The types that this file uses have")

    def admit_plan(self, plan: Record, at: Node) -> None:
        if self.measure(plan)[0] > self._limits.definition_nodes * _WORK_PER_NODE * 2:
            self._refuse_size(at, "The plan of this file has")

    def refuse_depth(self, at: Node) -> None:
        limit = self._limits.definition_depth
        message = f"This type is nested more than {limit} levels deep (limits.definition_depth)."
        self._reporter.add(SYNTAX, at, message)
        raise Abandoned

    def _refuse_size(self, at: Node, subject: str) -> None:
        limit = self._limits.definition_nodes
        message = f"{subject} more than {limit} nodes when written out (limits.definition_nodes)."
        self._reporter.add(SYNTAX, at, message)
        raise Abandoned
