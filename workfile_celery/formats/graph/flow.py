"""The boxes and arrows of a workflow."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workfile_celery.engine.state import address_of
from workfile_celery.formats.graph.wording import code, duration, phrase
from workfile_celery.plan import nodes
from workfile_celery.plan.workflow import Workflow

Kind: TypeAlias = Literal["terminal", "action", "compute", "branch", "loop", "wait", "call", "state"]
# Where the flow has got to: each box that it may leave from, with the caption of that arrow.
_Ends: TypeAlias = list[tuple[str, str]]


@dataclass(frozen=True)
class Box:
    id: str
    kind: Kind
    title: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Arrow:
    """An `aside` is off the ordinary way forward: a handler, an undo, or a loop's way back."""

    source: str
    target: str
    caption: str = ""
    aside: bool = False


@dataclass
class Flow:
    """`places` gives the box of each step (see `place_of`), and of each state by its address."""

    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)


def place_of(address: str, step: str) -> str:
    """Names a step by where it is written, which all its iterations have in common."""
    return f"{address}/{step}"


def flow_of(workflow: Workflow) -> Flow:
    drawing = _Drawing()
    starts = [drawing.box("terminal", entry.name, entry.trigger.name) for entry in workflow.triggers]
    ends = [(box, "") for box in starts or [drawing.box("terminal", "start")]]
    if ends := drawing.step(workflow.body, "", ends):
        drawing.join(ends, drawing.box("terminal", "end"))
    return drawing.flow


class _Drawing:
    def __init__(self) -> None:
        self.flow = Flow()
        self._is_aside = False

    def box(self, kind: Kind, title: str, *notes: str) -> str:
        box = Box(f"n{len(self.flow.boxes)}", kind, title, tuple(filter(None, notes)))
        self.flow.boxes.append(box)
        return box.id

    def join(self, ends: _Ends, target: str, *, aside: bool = False) -> None:
        self.flow.arrows += [Arrow(end, target, caption, aside or self._is_aside) for end, caption in ends]

    def steps(self, steps: nodes.Steps, address: str, ends: _Ends) -> _Ends:
        for step in steps:
            ends = self.step(step, address, ends)
        return ends

    def step(self, node: nodes.Node, outer: str, ends: _Ends) -> _Ends:
        if node.id:
            kind, *notes = _described(node)
            box = self.box(kind, node.id, *notes, f"when {code(node.when)}" if node.when else "")
            self.flow.places[place_of(outer, node.id)] = box
            self.join(ends, box)
            ends = [(box, "")]
        head = ends[0][0]
        ends = self._inside(node, outer, head, ends)
        if node.when and not ends:
            ends = [(head, "skipped")]
        for label, caption, steps, goes_on in _handlers(node):
            was_aside, self._is_aside = self._is_aside, True
            handled = self.steps(steps, address_of(outer, node.id, label), [(head, caption)])
            self._is_aside = was_aside
            if goes_on and (steps or not ends):
                ends = ends + handled
        return ends

    def _inside(self, node: nodes.Node, outer: str, head: str, ends: _Ends) -> _Ends:
        def block(label: str, steps: nodes.Steps, start: _Ends) -> _Ends:
            return self.steps(steps, address_of(outer, node.id, label), start)

        match node:
            case nodes.Stop() | nodes.Fail():
                return []
            case nodes.Sequence() | nodes.WaitFor():
                return block("", node.steps, ends)
            case nodes.ForEach() | nodes.Repeat() | nodes.Loop() if node.steps:
                last = block("", node.steps, ends)
                self.join([(end, "next") for end in dict(last)], head, aside=True)
                return last or [(head, "done")]
            case nodes.Choose() | nodes.Route() | nodes.Parallel():
                ways = _ways(node)
                return [end for label, words, steps in ways for end in block(label, steps, [(head, words)])]
            case nodes.Agent():
                address = address_of(outer, node.id, nodes.CONVERSATION)
                for tool in node.tools:
                    was_aside, self._is_aside = self._is_aside, True
                    self.step(tool, address, [(head, "tool")])
                    self._is_aside = was_aside
            case nodes.Machine():
                return self._machine(node, outer, ends)
        return ends

    def _machine(self, node: nodes.Machine, outer: str, ends: _Ends) -> _Ends:
        entrances: dict[str, str] = {}
        exits: dict[str, _Ends] = {}
        for name in sorted(node.states, key=lambda name: name != node.initial):
            state, address = node.states[name], address_of(outer, node.id, name)
            entrances[name] = f"n{len(self.flow.boxes)}"
            # A state that only holds the step of its own name needs no box of its own.
            if [step.id for step in state.steps] == [name]:
                exits[name] = self.steps(state.steps, address, [])
            else:
                box = self.flow.places[address] = self.box("state", name)
                exits[name] = self.steps(state.steps, address, [(box, "")])
        self.join(ends, entrances[node.initial])
        for name, state in node.states.items():
            for caption, transition in _transitions(state):
                self.join([(end, caption or own) for end, own in exits[name]], entrances[transition.goto])
        return [end for name, state in node.states.items() if state.final for end in exits[name]]


def _described(node: nodes.Node) -> tuple[Kind, str]:
    match node:
        case nodes.Action():
            return "action", node.action
        case nodes.Choose():
            return "branch", ""
        case nodes.Route():
            return "branch", code(node.subject)
        case nodes.Parallel():
            return "branch", "race" if node.mode == "race" else "in parallel"
        case nodes.ForEach():
            return "loop", f"each {node.item_name} of {code(node.items)}"
        case nodes.Repeat():
            return "loop", f"until {code(node.until)}" if node.until else f"{node.max} times"
        case nodes.Loop():
            return "loop", f"each of {code(node.items)}" if node.items else "repeat"
        case nodes.Wait():
            return "wait", f"wait {node.mode} {duration(node.time)}"
        case nodes.WaitFor():
            limit = f", {duration(node.expires_after)} at most" if node.expires_after else ""
            return "wait", f"wait for {phrase(node.subscription.event_name)}{limit}"
        case nodes.Call():
            return "call", "child run"
        case nodes.Agent():
            return "call", "agent"
        case nodes.Stop():
            return "terminal", "stop"
        case nodes.Fail():
            return "terminal", f"fail {phrase(node.code)}"
    return "compute", ""


def _ways(node: nodes.Choose | nodes.Route | nodes.Parallel) -> list[tuple[str, str, nodes.Steps]]:
    """The label, caption and steps of each way through the node."""
    if isinstance(node, nodes.Parallel):
        return [(name, name, steps) for name, steps in node.branches.items()]
    if isinstance(node, nodes.Choose):
        ways = [(str(index), code(arm.when), arm.steps) for index, arm in enumerate(node.arms)]
        return [*ways, ("else", "else", node.otherwise or ())]
    ways = [(nodes.case_label(case), _spelt(case.value), case.steps) for case in node.cases]
    return ways if node.otherwise is None else [*ways, ("else", "else", node.otherwise)]


def _spelt(value: str | int | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _handlers(node: nodes.Node) -> Iterator[tuple[str, str, nodes.Steps, bool]]:
    """The label, caption and steps of each, and whether the flow goes on after it."""
    if isinstance(node, nodes.Action):
        yield "(undo)", "undo", node.undo, False
        if node.reconcile:
            yield "(reconcile)", "reconcile", node.reconcile.steps, False
    for index, handler in enumerate(node.catch):
        yield f"(catch){index}", f"catch {', '.join(handler.codes)}", handler.steps, True
    if node.on_fail:
        yield "(on_fail)", "on failure", node.on_fail.steps, node.on_fail.then == "continue"


def _transitions(state: nodes.State) -> Iterator[tuple[str, nodes.Transition]]:
    for on in state.on.values():
        condition = f" if {code(on.transition.when)}" if on.transition.when else ""
        yield f"on {phrase(on.subscription.event_name)}{condition}", on.transition
    for transition in state.next:
        yield code(transition.when) if transition.when else "else" * (len(state.next) > 1), transition
    if state.after:
        yield f"after {duration(state.after.duration)}", state.after.transition
