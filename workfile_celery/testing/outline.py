"""A plan's steps as they are written, and the keys by which a test picks their occurrences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, TypeAlias

from workfile_celery.engine.state import address_of, join_path
from workfile_celery.plan import canonical, nodes
from workfile_celery.plan.types import Type
from workfile_celery.plan.workflow import Plan, Workflow

# The workflow's digest, the address of the step list, and the step's id. A state has the empty id.
Place: TypeAlias = tuple[str, str, str]

_INDICES: Final = re.compile(r"\[\d+\]")
_HANDLER: Final = re.compile(r"\(\w+\)")
# Calls can multiply a few files into very many steps.
_MOST_STEPS: Final = 200_000


@dataclass(frozen=True)
class Written:
    """`name` is a step path without indices. The steps of a callee are named below its call."""

    name: str
    place: Place
    # None for a state.
    node: nodes.Node | None
    is_own: bool
    is_visible: bool = True

    @property
    def action(self) -> str | None:
        return self.node.action if isinstance(self.node, nodes.Action) else None


def segments(path: str) -> list[str]:
    """Without those that a front end made up."""
    return [part for part in path.split(".") if part and not part.startswith("_")]


def shown(path: str) -> str:
    return ".".join(segments(path)) or path


@dataclass(frozen=True)
class Selector:
    """An action's name, a step's whole path, or the end of one. An index that is left out matches any."""

    key: str
    is_action: bool = False
    is_whole: bool = False

    @property
    def specificity(self) -> tuple[bool, int, bool, int]:
        return not self.is_action, self.key.count("["), self.is_whole, self.key.count(".")

    def picks(self, path: str, action: str | None) -> bool:
        if self.is_action:
            return action == self.key
        wanted, actual = segments(self.key), segments(path)
        if len(actual) < len(wanted) or (self.is_whole and len(actual) > len(wanted)):
            return False
        return all(map(_is_segment, reversed(wanted), reversed(actual)))


def _is_segment(wanted: str, actual: str) -> bool:
    return actual == wanted or actual.startswith(f"{wanted}[")


class Outline:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.digest = canonical.digest(plan.workflow)
        self.steps: list[Written] = []
        for step in self._inside(plan.workflow, self.digest, ""):
            self.steps.append(step)
            if len(self.steps) >= _MOST_STEPS:
                break
        self._names = {step.name for step in self.steps}

    def selector(self, key: str) -> Selector | None:
        """None if the key picks nothing that is written."""
        name = ".".join(segments(_INDICES.sub("", key)))
        if not name:
            return None
        if name in self._names:
            return Selector(key, is_whole=True)
        if key in self.plan.actions:
            return Selector(key, is_action=True)
        return Selector(key) if any(known.endswith(f".{name}") for known in self._names) else None

    def picked_by(self, selector: Selector) -> list[Written]:
        general = Selector(_INDICES.sub("", selector.key), selector.is_action, selector.is_whole)
        return [step for step in self.steps if general.picks(step.name, step.action)]

    def keys(self) -> list[str]:
        return sorted({*self._names, *(name.rpartition(".")[2] for name in self._names), *self.plan.actions})

    def result_type(self, node: nodes.Node | None) -> Type | None:
        """What a mock of the step must return. None if the step cannot be mocked."""
        if isinstance(node, nodes.Action):
            return node.output or self.plan.actions[node.action].output
        return self.plan.callees[node.callee].result if isinstance(node, nodes.Call) else None

    def _inside(self, workflow: Workflow, digest: str, prefix: str) -> Iterator[Written]:
        def below(node: nodes.Node, outer: str, path: str) -> Iterator[Written]:
            is_own = digest == self.digest
            if isinstance(node, nodes.Call):
                yield from self._inside(self.plan.callees[node.callee], node.callee, path)
            for label, steps in nodes.blocks(node):
                address, scope = address_of(outer, node.id, label), _scope_name(node, path, label)
                if isinstance(node, nodes.Machine) and label in node.states:
                    yield Written(shown(scope), (digest, address, ""), None, is_own, label[0] != "_")
                for index, step in enumerate(steps):
                    is_chosen = label == nodes.CONVERSATION
                    name = join_path(scope, ("(tool)" if index else "(turn)") if is_chosen else step.id)
                    is_visible = not is_chosen and not step.id.startswith("_")
                    yield Written(shown(name), (digest, address, step.id), step, is_own, is_visible)
                    yield from below(step, address, name)

        return below(workflow.body, "", prefix)


def _scope_name(node: nodes.Node, path: str, label: str) -> str:
    if label == nodes.CONVERSATION:
        return path
    if handler := _HANDLER.match(label):
        return join_path(path, handler[0])
    return join_path(path, label) if isinstance(node, nodes.Parallel | nodes.Machine) else path
