"""What is written in a step's box, and on the arrows that leave it."""

import re
from collections.abc import Iterator
from typing import Final

from workfile_celery.formats.graph.model import Kind, is_helper
from workfile_celery.formats.graph.wording import code, duration, phrase
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Apply, Const, Expr, If, MakeMap, Member, Name

_HELPER_NAME: Final = re.compile(r"(?:^|[ (!\[])_\w")


def described(node: nodes.Node) -> tuple[Kind, str]:
    match node:
        case nodes.Action(
            action="notify.send" | "notify.digest", arguments=MakeMap(members={"channel": channel})
        ):
            return "action", f"{node.action} {phrase(channel)}"
        case nodes.Action():
            return "action", node.action
        case nodes.Choose():
            return "branch", ""
        case nodes.Compute() if _branch_test(node) or _switch_cases(node):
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


def ways(node: nodes.Choose | nodes.Route | nodes.Parallel) -> list[tuple[str, str, nodes.Steps]]:
    """The label, caption and steps of each way through the node."""
    if isinstance(node, nodes.Parallel):
        return [(name, name, steps) for name, steps in node.branches.items()]
    if isinstance(node, nodes.Choose):
        found = [(str(index), _condition(arm.when), arm.steps) for index, arm in enumerate(node.arms)]
        return [*found, ("else", "else", node.otherwise or ())]
    found = [(nodes.case_label(case), _spelt(case.value), case.steps) for case in node.cases]
    return found if node.otherwise is None else [*found, ("else", "else", node.otherwise)]


def _spelt(value: str | int | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def handlers(node: nodes.Node) -> Iterator[tuple[str, str, nodes.Steps, bool]]:
    """The label, caption and steps of each, and whether the flow goes on after it."""
    if isinstance(node, nodes.Action):
        yield "(undo)", "undo", node.undo, False
        if node.reconcile:
            yield "(reconcile)", "reconcile", node.reconcile.steps, False
    for index, handler in enumerate(node.catch):
        yield f"(catch){index}", f"catch {', '.join(handler.codes)}".removesuffix(" *"), handler.steps, True
    if node.on_fail:
        yield "(on_fail)", "on failure", node.on_fail.steps, node.on_fail.then == "continue"


def transitions(state: nodes.State) -> Iterator[tuple[str, nodes.Transition]]:
    for on in state.on.values():
        condition = _condition(on.transition.when, " if ")
        yield f"on {phrase(on.subscription.event_name)}{condition}", on.transition
    yield from zip(_reasons(state), state.next, strict=True)
    if state.after:
        yield f"after {duration(state.after.duration)}", state.after.transition


def _reasons(state: nodes.State) -> Iterator[str]:
    """Where a condition only reads back what a step has chosen, its caption is what the step chose by."""
    steps = {step.id: step for step in state.steps}
    otherwise = "else" * (len(state.next) > 1)
    left: list[tuple[Expr, str]] | None = None
    for transition in state.next:
        match transition.when:
            case None:
                yield " || ".join(test for _, test in left) if left else otherwise
            case Member(of=Name(name=name), name="result") if test := _branch_test(steps.get(name)):
                yield code(test)
            case Apply("equal", (Member(Name(name), "status"), Const("received"))) if name in steps:
                yield "received"
                otherwise = "timed out" if len(state.next) == 2 else otherwise
            case Apply("equal", (Name(name), Const() as way)) if cases := _switch_cases(steps.get(name)):
                yield " || ".join(test for chosen, test in cases if chosen == way)
                left = [case for case in (cases if left is None else left) if case[0] != way]
            case Apply("equal", (If(test=Name(name)), Const())) if is_helper(name):
                yield "unless skipped"
            case when:
                yield _condition(when)


def _branch_test(node: nodes.Node | None) -> Expr | None:
    match node:
        case nodes.Compute(value=If(test, Const({"result": True}), Const({"result": False}))):
            return test
    return None


def _switch_cases(node: nodes.Node | None) -> list[tuple[Expr, str]]:
    """For a step that picks the first of several constants whose test holds: each, with its test."""
    match node:
        case nodes.Compute(value=Apply("coalesce", (*cases, Const() as default))):
            found = [
                (c.then, code(c.test)) for c in cases if isinstance(c, If) and c.otherwise == Const(None)
            ]
            return [*found, (default, "else")] if len(found) == len(cases) else []
    return []


def guard(node: nodes.Node, siblings: dict[str, nodes.Node]) -> str:
    when = node.when
    if (
        isinstance(when, Name)
        and is_helper(when.name)
        and isinstance(step := siblings.get(when.name), nodes.Compute)
    ):
        when = step.value
    return _condition(when, "when ")


def _condition(when: Expr | None, lead: str = "") -> str:
    """Empty for one that the compiler made up, which would tell an author nothing."""
    text = code(when) if when else "true"
    return "" if text == "true" or _HELPER_NAME.search(text) else lead + text
