"""Passes over one step list, up to a ceiling."""

from workfile_celery.engine.bindings import with_error
from workfile_celery.engine.decisions import Decision, ScopeEnded, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run, pause_until
from workfile_celery.engine.state import Scope, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.unloaded import loaded
from workfile_celery.plan.values import Fault, check_size


class Repeat(Behaviour[nodes.Repeat]):
    def advance(self, run: Run, step: Step, node: nodes.Repeat) -> Decision | None:
        if step.open or (step.pause_ms is not None and not step.rested):
            return None
        last = step.finished.get("body")
        current = {"index": step.succeeded, "previous": loaded(with_error(last)) if last else None}
        # Before the pause too, or the loop would wait only to find that it is over.
        if (last and last.conclusion) or not run.holds(node.proceed, step.scope, {"current": current}):
            return StepEnded(step.path, binds="passes")
        if step.succeeded >= node.max:
            if node.until is None and node.proceed is None:
                return StepEnded(step.path, binds="passes")
            still = "false" if node.until else "true"
            raise Fault(f"The condition was still {still} after {node.max} passes.", "flow.exhausted")
        if last and node.every and not step.rested and not run.created.dry_run:
            return pause_until(step, run.after(run.duration_ms(node.every, step.scope, "pause")))
        check_size(current, run.limits.value_bytes)
        return ScopeOpened(f"{step.path}[{step.succeeded}]", step.path, bindings={"current": current})

    def conclude(self, run: Run, step: Step, node: nodes.Repeat, scope: Scope) -> Decision:
        return ScopeEnded(scope.path, conclusion=node.until and run.holds(node.until, scope.path))
