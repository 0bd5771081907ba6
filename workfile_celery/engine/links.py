"""The links of a wait: what each delivers, and the URLs that the wait's steps hand out."""

from workfile_celery.engine.decisions import Filter, Link
from workfile_celery.engine.nodes.subscriptions import NoMatch, payload_for
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import Step
from workfile_celery.plan import nodes
from workfile_celery.plan.conform import Mismatch
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Fault, Secret, Value, equal, member_at, reveal


def made(run: Run, step: Step, node: nodes.WaitFor, wanted: Filter) -> dict[str, Link]:
    """Return the wait's links. One that the wait would not take is a fault, before anyone is sent it."""
    return {name: _link(run, step, node, name, wanted) for name in sorted(node.links)}


def bindings(run: Run, step: Step, node: nodes.WaitFor) -> dict[str, Value]:
    """Return what the wait's own steps can read of it."""
    urls = {name: Secret(run.link_url(run.created.run, step.path, name)) for name in sorted(node.links)}
    return {node.id: {"links": urls}} if urls else {}


def is_open(run: Run, step: Step, name: str, now_ms: int) -> bool:
    """Whether the step has this link, and would take its event now or once its own steps have ended.

    Only the store knows whether a listening wait's time is up, or another link has been followed.
    """
    wait, node, link = step.wait, run.node(step), (step.links or {}).get(name)
    if wait is None or link is None or (link.expires_ms is not None and link.expires_ms <= now_ms):
        return False
    assert isinstance(node, nodes.WaitFor)
    if wait.expired or step.interrupted or step.failure or step.child_failure or run.created.dry_run:
        return False
    if wait.received is None:
        return True
    try:
        payload_for(run, node.subscription, wait.filters["event"], wait.received.event)
    except NoMatch:
        # It is about to decline that event, and go on until the same deadline.
        return wait.received.until_ms is None or now_ms < wait.received.until_ms
    return False


def _link(run: Run, step: Step, node: nodes.WaitFor, name: str, wanted: Filter) -> Link:
    written, subject = node.links[name], f"The payload of the link {name}"
    try:
        payload = run.program.conformer(node.subscription.payload)(run.produce(written.payload, step.scope))
    except Mismatch as mismatch:
        raise Fault(mismatch.describe(subject)) from None
    for path, value in wanted.match.items():
        if not equal(member_at(payload, path), reveal(value)):
            raise Fault(f"{subject} does not have the value that its wait matches at {path}.")
    expires_ms = None
    if written.expires_after is not None:
        expires_ms = run.after(run.duration_ms(written.expires_after, step.scope, "lifetime of a link"))
    label = _text(run, step, written.label) or name.replace("_", " ").capitalize()
    return Link(payload, label, _text(run, step, written.prompt), expires_ms)


def _text(run: Run, step: Step, written: Expr | None) -> str:
    """Return text for the page. Anyone with the URL can read that, so sensitive text is left out."""
    text = None if written is None else run.produce(written, step.scope)
    return text.strip() if isinstance(text, str) else ""
