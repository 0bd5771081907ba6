"""A workflow of a plan, prepared once for all its runs."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec.structs import replace

from workfile_celery.engine.state import address_of
from workfile_celery.plan import nodes
from workfile_celery.plan.conform import Conformer, arguments_conformer, conformer
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.manifest import ActionManifest
from workfile_celery.plan.types import Object, Refined, Type
from workfile_celery.plan.values import Value, without_types
from workfile_celery.plan.workflow import Plan

Evaluate: TypeAlias = Callable[[Mapping[str, Value]], Value]
Evaluator: TypeAlias = Callable[[Expr], Evaluate]


class Program:
    """The caches are keyed by `id`, which is sound because the program keeps its plan alive."""

    def __init__(self, plan: Plan, evaluator: Evaluator, callee: str | None = None) -> None:
        self.plan = plan
        self.workflow = plan.workflow if callee is None else plan.callees[callee]
        self.blocks: dict[str, nodes.Steps] = {}
        self._evaluator = evaluator
        self._expressions: dict[int, Evaluate] = {}
        self._conformers: dict[int, Conformer] = {}
        self._arguments: dict[int, Conformer] = {}
        self._branch_names: dict[int, list[str]] = {}
        self._index("", self.workflow.body)

    def _index(self, outer: str, node: nodes.Node) -> None:
        for label, steps in nodes.blocks(node):
            address = address_of(outer, node.id, label)
            self.blocks[address] = steps
            for step in steps:
                self._index(address, step)
            if isinstance(node, nodes.Agent) and label == nodes.CONVERSATION:
                # Last comes the turn whose result is a secret. In the plan it would call for a secret key.
                withheld = Refined(self.output_type(node.turn), sensitive=True)
                self.blocks[address] += (replace(node.turn, output=withheld),)

    def expression(self, expr: Expr) -> Evaluate:
        if (compiled := self._expressions.get(id(expr))) is None:
            compiled = self._expressions[id(expr)] = self._evaluator(expr)
        return compiled

    def conformer(self, declared: Type) -> Conformer:
        if (compiled := self._conformers.get(id(declared))) is None:
            check = conformer(declared)
            # A plan of format 1 was written for a `Decimal`, a `date` and the like as plain JSON.
            compiled = check if self.plan.plan_format > 1 else lambda value: check(without_types(value))
            self._conformers[id(declared)] = compiled
        return compiled

    def arguments_conformer(self, declared: Object) -> Conformer:
        if (compiled := self._arguments.get(id(declared))) is None:
            compiled = self._arguments[id(declared)] = arguments_conformer(declared)
        return compiled

    def branch_names(self, node: nodes.Parallel) -> list[str]:
        if (names := self._branch_names.get(id(node))) is None:
            names = self._branch_names[id(node)] = sorted(node.branches)
        return names

    def manifest(self, node: nodes.Action) -> ActionManifest:
        return self.plan.actions[node.action]

    def output_type(self, node: nodes.Action) -> Type:
        return node.output or self.manifest(node).output
