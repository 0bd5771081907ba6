"""The terms on which a run shares the fleet: its workflow's `x-priority` and `x-concurrency`, evaluated.

Its labels come with them, since every way to create a run needs both at the same moment.
"""

from dataclasses import dataclass, field

from workfile_celery.engine.labels import OwnLabels, labels_of
from workfile_celery.engine.program import Program
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Fault, Value, reveal
from workfile_celery.plan.workflow import TOP_PRIORITY, Workflow


@dataclass(frozen=True, slots=True)
class Terms:
    """`tenant` counts only with a `tenant_limit`. A run without a `priority` has its parent's, or else 0."""

    concurrency: int | None = None
    priority: int | None = None
    tenant_limit: int | None = None
    tenant: Value = field(default=None, repr=False)
    labels: OwnLabels = field(default_factory=dict)

    @property
    def may_wait(self) -> bool:
        return bool(self.concurrency or self.tenant_limit)


def terms_of(
    program: Program, workflow: Workflow, inputs: Value, entry: str | None = None, payload: Value = None
) -> Terms:
    """Return the terms for a run of the program's workflow, or of one that it calls. Raises `Fault`."""
    tenancy, labels = workflow.tenancy, labels_of(program, workflow, inputs, entry, payload)
    if workflow.priority is None and tenancy is None:
        return Terms(workflow.concurrency, labels=labels)
    scope: dict[str, Value] = {"inputs": inputs}

    def evaluate(what: str, expr: Expr | None) -> Value:
        try:
            return None if expr is None else program.expression(expr)(scope)
        except Fault as fault:
            raise Fault(f"{what}: {fault.message}", fault.code) from None

    if entry is not None:
        entries = {each.name: each for each in workflow.triggers}
        scope |= dict.fromkeys(entries) | {"trigger": {"name": entry}, entry: payload}
        scope |= evaluate("into", entries[entry].into) or {}
    priority = reveal(evaluate("x-priority", workflow.priority))
    return Terms(
        workflow.concurrency,
        # No run is worth refusing for a priority that is merely too high or too low.
        None if priority is None else max(-TOP_PRIORITY, min(int(priority), TOP_PRIORITY)),
        tenancy.limit if tenancy else None,
        evaluate("x-concurrency.by", tenancy.by) if tenancy else None,
        labels,
    )
