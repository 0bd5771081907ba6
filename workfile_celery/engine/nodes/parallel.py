"""Named branches that run at once, to the last one's end or the first one's success."""

from workfile_celery.engine.decisions import (
    Decision,
    RaceWon,
    ScopeEnded,
    ScopeOpened,
    StepEnded,
    StepFailing,
)
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step, join_path
from workfile_celery.plan import nodes


class Parallel(Behaviour[nodes.Parallel]):
    def advance(self, run: Run, step: Step, node: nodes.Parallel) -> Decision | None:
        if len(step.entered) < len(node.branches):
            names = run.program.branch_names(node)
            name = names[len(step.entered)]
            if name in step.entered:
                # A move has added a branch, or renamed one.
                name = next(each for each in names if each not in step.entered)
            return ScopeOpened(join_path(step.path, name), step.path, name)
        if node.mode == "race" and step.succeeded and not step.won:
            return RaceWon(step.path)
        if step.open:
            return None
        minds_losers = node.on_branch_fail == "fail" or node.results
        if step.unsettled and not step.unsettled.released and minds_losers:
            # Winning the race must not hide a loser's write that may have taken effect.
            return StepFailing(step.path, step.unsettled)
        return _end_with_results(step, node) if node.results else StepEnded(step.path, binds="branches")

    def conclude(self, run: Run, step: Step, node: nodes.Parallel, scope: Scope) -> Decision:
        result = dict(node.results).get(scope.label)
        return ScopeEnded(scope.path, conclusion=result and run.produce(result, scope.path))


def _end_with_results(step: Step, node: nodes.Parallel) -> Decision:
    results = {branch.label: branch.conclusion for branch in step.retained if branch.status == "succeeded"}
    if node.mode == "all":
        return StepEnded(step.path, value=[results.get(name) for name, _ in node.results])
    if not results and step.child_failure:
        return StepFailing(step.path, step.child_failure)
    return StepEnded(step.path, value=next(iter(results.values()), None))
