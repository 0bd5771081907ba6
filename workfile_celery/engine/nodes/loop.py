"""Passes over one step list, in turn, each of which hands a value to the next."""

from workfile_celery.engine.decisions import Decision, ScopeEnded, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour, started
from workfile_celery.engine.nodes.for_each import items_of
from workfile_celery.engine.nodes.jumps import counted
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step
from workfile_celery.plan import nodes


class Loop(Behaviour[nodes.Loop]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Loop) -> Decision:
        return started(run, scope, path, node, node.items and items_of(run, scope, node.items))

    def advance(self, run: Run, step: Step, node: nodes.Loop) -> Decision | None:
        if step.open:
            return None
        index, last = step.succeeded, step.finished.get("body")
        carried = last.conclusion["value"] if last else run.produce(node.initial, step.scope)
        if (last and last.conclusion["last"]) or (node.items and index == len(step.input)):
            return StepEnded(step.path, value=carried)
        given = {"value": carried, "index": index} | ({"item": step.input[index]} if node.items else {})
        if not run.holds(node.proceed, step.scope, {node.name: given}):
            return StepEnded(step.path, value=carried)
        opened = ScopeOpened(f"{step.path}[{index}]", step.path, bindings={node.name: given})
        return opened if node.items else counted(run, step, opened)

    def conclude(self, run: Run, step: Step, node: nodes.Loop, scope: Scope) -> Decision:
        is_last = node.until is not None and run.holds(node.until, scope.path)
        return ScopeEnded(
            scope.path, conclusion={"value": run.produce(node.next, scope.path), "last": is_last}
        )
