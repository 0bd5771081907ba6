"""Subscribe, run some steps, then wait for one event or a timeout."""

from workfile_celery.engine.decisions import Decision, Listening, ScopeOpened, StepEnded
from workfile_celery.engine.nodes.base import Behaviour
from workfile_celery.engine.nodes.subscriptions import NoMatch, decline, payload_for, subscribe
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Step
from workfile_celery.plan import nodes


class WaitFor(Behaviour[nodes.WaitFor]):
    def advance(self, run: Run, step: Step, node: nodes.WaitFor) -> Decision | None:
        wait = step.wait
        if wait is None:
            return subscribe(run, step, step.scope, {"event": node.subscription})
        if "" not in step.entered:
            return ScopeOpened(step.path, step.path)
        if step.open or wait.open is not None:
            return None
        if wait.expired or run.created.dry_run:
            return StepEnded(step.path, binds="event", value={"status": "timed_out", "event": None})
        if wait.received is None:
            if node.expires_after is None:
                return Listening(step.path)
            return Listening(step.path, run.after(run.duration_ms(node.expires_after, step.scope, "timeout")))
        try:
            payload = payload_for(run, node.subscription, wait.filters["event"], wait.received.event)
        except NoMatch:
            return decline(step, wait.received)
        return StepEnded(step.path, binds="event", value={"status": "received", "event": payload})
