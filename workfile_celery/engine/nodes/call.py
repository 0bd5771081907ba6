"""A child run."""

import uuid

from workfile_celery.engine.decisions import ChildStarted, Decision, StepEnded, StepFailing
from workfile_celery.engine.inputs import Failure
from workfile_celery.engine.nodes.base import Behaviour, started
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Scope, Step
from workfile_celery.engine.terms import terms_of
from workfile_celery.plan import nodes
from workfile_celery.plan.conform import with_absent_as_null
from workfile_celery.plan.types import placeholder
from workfile_celery.plan.values import Fault


class Call(Behaviour[nodes.Call]):
    def start(self, run: Run, scope: Scope, path: str, node: nodes.Call) -> Decision:
        if run.created.depth >= run.limits.call_depth:
            raise Fault(
                f"Calls are nested more than {run.limits.call_depth} deep (limits.call_depth).", "flow.limit"
            )
        callee, inputs = run.program.plan.callees[node.callee], run.produce(node.inputs, scope.path)
        if not callee.open_input:
            inputs = run.arguments(inputs, callee.inputs, "inputs", "invocation.inputs")
            inputs = with_absent_as_null(callee.inputs, inputs)
        if problem := callee.schema_mismatch(inputs):
            raise Fault(problem, "invocation.inputs")
        return started(run, scope, path, node, inputs)

    def advance(self, run: Run, step: Step, node: nodes.Call) -> Decision | None:
        if step.child is None:
            try:
                terms_of(run.program, run.program.plan.callees[node.callee], step.input)
            except Fault as fault:
                return StepFailing(step.path, Failure(step.path, fault.code, fault.message))
            # Derived, so that deciding twice cannot start two children.
            child = uuid.uuid5(uuid.NAMESPACE_OID, f"{run.created.run} {step.path} {step.hold}")
            return ChildStarted(step.path, str(child), node.detached)
        ended = step.child.ended
        if ended is None:
            return None
        if ended.status == "succeeded":
            if run.created.dry_run and ended.outputs == {}:
                # A state machine that a dry run stops has none of the outputs that its type promises.
                stand_in = placeholder(run.program.plan.callees[node.callee].result)
                if any(member is not None for member in (stand_in or {}).values()):
                    return StepEnded(step.path, "simulated", value=stand_in)
            return StepEnded(step.path, binds="result")
        if ended.error is None:
            return StepFailing(
                step.path, Failure(step.path, "flow.cancelled", f"Run {ended.run} was cancelled.")
            )
        message = f"Run {ended.run} failed at {ended.error.step}: {ended.error.message}"
        return StepFailing(step.path, Failure(step.path, ended.error.code, message, ended.error.details))
