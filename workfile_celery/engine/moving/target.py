"""The plan that runs are to move to, with what is worked out once for all of them."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Final

from workfile_celery.engine.inputs import RunCreated
from workfile_celery.engine.moving.reads import Reads, Wanted, own_reads, reads_of
from workfile_celery.engine.moving.shapes import narrowed
from workfile_celery.engine.moving.trail import Origin
from workfile_celery.engine.program import Program
from workfile_celery.plan import names, nodes, types
from workfile_celery.plan.canonical import parts
from workfile_celery.plan.conform import Conformer, conformer
from workfile_celery.plan.types import Type
from workfile_celery.plan.values import Value

_INDEX: Final = re.compile(r"\[\d+\]")


class Refusal(Exception):
    """The run cannot move. Neither part holds a value or an index, so that runs can be grouped by them."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(reason)
        self.step = as_written(path)
        self.reason = reason


def as_written(path: str) -> str:
    return ".".join(map(names.as_written, _INDEX.sub("", path).split("."))) or "(run)"


class Target:
    """`program` is of the plan `digest`, and of its workflow `callee` for a child run.

    `program_of` gives the programs that runs have followed so far. `inputs`, and then `defaults`, are
    for runs that lack them. A program that `takes_secrets` can evaluate sensitive values.
    """

    def __init__(
        self,
        program: Program,
        digest: str,
        program_of: Callable[[RunCreated], Program],
        *,
        callee: str | None = None,
        renames: Mapping[str, str] | None = None,
        inputs: Mapping[str, Value] | None = None,
        defaults: Mapping[str, Value] | None = None,
        takes_secrets: bool = True,
    ) -> None:
        self.program, self.digest, self.callee, self.program_of = program, digest, callee, program_of
        self.renames = dict(renames or {})
        self.inputs = dict(inputs or {})
        self.defaults = dict(defaults or {})
        self.takes_secrets = takes_secrets
        self.positions = functools.cache(self._positions)
        self.reads_from = functools.cache(self._reads_from)
        self._own_reads: dict[tuple[int, tuple[str, ...]], Reads] = {}
        self._conformers: dict[tuple[int, str], Conformer] = {}

    def node_at(self, origin: Origin) -> nodes.Node:
        program = self.program_of(origin.created)
        if origin.address is None:
            return program.workflow.body
        return program.blocks[origin.address][origin.position]

    def renamed(self, name: str) -> str:
        """Return the new name. The steps that a front end generates around a step are named after it."""
        if name in self.renames or not names.is_generated(name):
            return self.renames.get(name, name)
        for old in sorted(self.renames, key=len, reverse=True):
            if name.startswith(f"_{old}_"):
                return f"_{self.renames[old]}{name[len(old) + 1 :]}"
        return name

    def own_reads(self, part: nodes.Node | nodes.State, *without: str) -> Reads:
        if (key := (id(part), without)) not in self._own_reads:
            self._own_reads[key] = own_reads(part, without)
        return self._own_reads[key]

    def conformer(self, declared: Type, wanted: Wanted) -> Conformer:
        if (key := (id(declared), repr(wanted))) not in self._conformers:
            self._conformers[key] = conformer(narrowed(declared, wanted))
        return self._conformers[key]

    @functools.cached_property
    def enums(self) -> set[frozenset[str]]:
        found = set()
        for part in parts(self.program.plan):
            if isinstance(part, types.Enum):
                found.add(frozenset(part.values))
            elif isinstance(part, nodes.Route) and part.otherwise is None:
                found.add(frozenset(str(case.value) for case in part.cases))
        return found

    @functools.cached_property
    def all_names(self) -> set[str]:
        return names_in(self.program.workflow.body)

    def _positions(self, address: str) -> dict[str, int]:
        return {node.id: position for position, node in enumerate(self.program.blocks[address])}

    def _reads_from(self, address: str, position: int) -> Reads:
        return reads_of(self.program.blocks[address][position:])


def names_in(body: nodes.Node) -> set[str]:
    """Return the ids of the steps, and the names of the branches, the states and what those accept."""
    states = (part for part in parts(body) if isinstance(part, nodes.State))
    accepted = {name for state in states for name in state.accepts.fields}
    return accepted | {name for node in nodes.walk(body) for name in (node.id, *dict(nodes.blocks(node)))}


def result_type(program: Program, node: nodes.Node) -> Type | None:
    """Return the type of a value that comes from outside the run: an action's, a child's or a model's."""
    if isinstance(node, nodes.Action):
        return program.output_type(node)
    if isinstance(node, nodes.Call):
        return types.NULL if node.detached else program.plan.callees[node.callee].result
    return node.output if isinstance(node, nodes.Agent) else None


def may_be_null(node: nodes.Node) -> bool:
    """Whether the step's policies make its binding nullable, whatever its work gives."""
    return bool(
        node.when
        or (node.on_fail and node.on_fail.then == "continue")
        or any(handler.value is None for handler in node.catch)
        or (isinstance(node, nodes.Action) and node.reconcile and node.reconcile.value is None)
        or (isinstance(node, nodes.Choose) and node.otherwise is None)
    )
