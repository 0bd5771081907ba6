"""Named branches that run at once, to the last one's end or the first one's success."""

from workfile_celery.engine.decisions import Decision, RaceWon, ScopeOpened, StepEnded, StepFailing
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Step, join_path
from workfile_celery.plan import nodes


class Parallel(Behaviour[nodes.Parallel]):
    def advance(self, run: Run, step: Step, node: nodes.Parallel) -> Decision | None:
        if len(step.entered) < len(node.branches):
            name = run.program.branch_names(node)[len(step.entered)]
            return ScopeOpened(join_path(step.path, name), step.path, name)
        if node.mode == "race" and step.succeeded and not step.won:
            return RaceWon(step.path)
        if step.open:
            return None
        if step.unsettled and not step.unsettled.released and node.on_branch_fail == "fail":
            # Winning the race must not hide a loser's write that may have taken effect.
            return StepFailing(step.path, step.unsettled)
        return StepEnded(step.path, binds="branches")
