"""Adding an item to a digest: it is admitted, as an event, to a batch of the workflow in `flushing`.

One script adds the item and remembers that its step has done so; another takes a closed batch away and
creates the run that sends it. So an item is in exactly one digest, whoever crashes and whatever races.
"""

import functools
import json
import re
from typing import Any

from msgspec.structs import replace

from workfile_celery.engine.inputs import Event
from workfile_celery.formats.notifications.naming import DIGESTS
from workfile_celery.notifications.connector import recipients
from workfile_celery.notifications.connector.closing import Closing
from workfile_celery.notifications.connector.flushing import ENTRY, MOST_WAITING, SOURCE, flush_plan
from workfile_celery.notifications.connector.sending import body_of, host_of, refusals_as_failures
from workfile_celery.notifications.connector.shapes import Gathered, Message
from workfile_celery.notifications.data import NotificationData
from workfile_celery.plan import canonical, times
from workfile_celery.plan.values import Fault, check_size
from workfile_celery.plan.workflow import Plan
from workfile_celery.project import Project
from workfile_celery.runtime.host import Host
from workfile_celery.sdk import ActionError, Context
from workfile_celery.store import deployments
from workfile_celery.store.admit import Admitted, Gather, Instruction, Verdict, check_group_format
from workfile_celery.store.blobs.pins import unpinning
from workfile_celery.store.deployments import Deployment
from workfile_celery.store.digests import plain_digest
from workfile_celery.store.gates import workflow_id_of
from workfile_celery.store.receipts import Receipt
from workfile_celery.store.versioning import Newer
from workfile_triggers import lifecycle
from workfile_triggers.admission import Admission
from workfile_triggers.policy import clipped

_LONGEST_LABEL = 200
_HELP_S = 1.0


def add(ctx: Context, message: Message, group: Any, closing: Closing) -> Gathered:
    host = host_of(ctx)
    if problem := closing.problem():
        raise ActionError("notification.request", problem)
    if type(group) not in (str, int, float) or not str(group).strip():
        # Or the items of everyone who lacks the field would go to one of them.
        raise ActionError(
            "notification.request", "A digest's group is null, empty, or not a string or a number."
        )
    item = vars(message) | {"group": str(group)}
    if host.holds_secrets(item):
        raise ActionError(
            "notification.request", "A digest outlives its runs, and cannot take a sensitive value."
        )
    with refusals_as_failures(ctx):
        _check_sendable(host, message)
        receipt = _admit(ctx, host, item, closing)
    if receipt.code == "trigger.tally":
        waiting = f"{MOST_WAITING} items of this step are waiting for their digests already."
        raise ActionError("digest_soft_cap_exceeded", waiting)
    if receipt.disposition == "rejected":
        raise ActionError(receipt.code or "trigger.backlog", receipt.reason or "", retryable=True)
    return {"group": str(group)}


def _check_sendable(host: Host, message: Message) -> None:
    """A fault fails this item's run, and not the digest with everyone's items in it."""
    data = NotificationData(host.runtime.store)
    recipients.check_reachable(recipients.for_channel(message.recipient, message.channel), message.channel)
    body_of(data, message.template_key or "", message.channel)
    data.preferences.verdict(None, message.category, message.channel, 0)


@unpinning
def _admit(ctx: Context, host: Host, item: dict[str, Any], closing: Closing) -> Receipt:
    store = host.runtime.store

    def instructions() -> list[Instruction]:
        gather, shared_slot = _gather(ctx, host, deployment, item)
        gather = replace(
            gather,
            size=closing.max_items,
            idle_ms=None if closing.window is None else times.to_ms(closing.window),
            closes_ms=closing.next_ms(store.now_ms()) if closing.at else None,
        )
        seen, shown = (
            plain_digest([ctx.run_id, ctx.step]),
            clipped(f"{ctx.run_id} {ctx.step}", _LONGEST_LABEL),
        )
        return [Instruction(ENTRY, seen=seen, id=shown, gather=gather, twins={gather.slot: shared_slot})]

    verdict: Verdict = "stale"
    while verdict == "stale":
        deployment = _deployment(host)
        verdict = Admission(store, host.runtime.programs).admit_in_turn(deployment, instructions, _HELP_S)
    if isinstance(verdict, Admitted):
        return verdict.receipts[0]
    if isinstance(verdict, Newer):
        check_group_format(verdict.format)
    raise ActionError("trigger.backlog", f"Earlier events wait for {DIGESTS}.", retryable=True)


def _gather(ctx: Context, host: Host, deployment: Deployment, item: dict[str, Any]) -> tuple[Gather, str]:
    """Return the item's place, and the slot at which format 1 would have its digest open."""
    # The send has the items, and the newest of them a second time, in one value.
    most_bytes = deployment.limits.value_bytes // 2
    try:
        check_size(item, most_bytes // 2)
    except Fault:
        message = "An item may take a quarter of limits.value_bytes at most, and this one is larger."
        raise ActionError("flow.limit", message) from None
    # Every pass of a loop is the same step.
    step = re.sub(r"\[\d+\]", "", ctx.step)
    event, shape = (
        host.runtime.store.codec.pack(Event("", item)),
        deployment.active.record.entries[ENTRY].shape,
    )
    assert shape is not None
    # Or a group that spans people would send the items of all of them to one.
    recipient = recipients.for_channel(item["recipient"], item["channel"])
    addressee = recipient.get("external_user_id") or recipient.get("address") or recipient
    group = [ctx.workflow, step, item["group"]]
    gather = Gather(
        shape,
        plain_digest([*group, addressee]),
        json.dumps(clipped(f"{ctx.workflow} {step} {item['group']}", _LONGEST_LABEL)),
        deployment.active.number,
        event,
        len(event.data) + event.outside,
        most_bytes,
        tally=plain_digest([ctx.workflow, step]),
        most_tallied=MOST_WAITING,
    )
    return gather, plain_digest(group)


@functools.lru_cache(maxsize=1)
def _plan_and_digest(project: Project) -> tuple[Plan, str]:
    plan = flush_plan(project.catalog)
    return plan, canonical.digest(plan)


def _deployment(host: Host) -> Deployment:
    """It is deployed by the first item, and again by the first after an upgrade or a change of limits."""
    runtime, (plan, digest) = host.runtime, _plan_and_digest(host.project)
    found = deployments.find(runtime.store, workflow_id_of(DIGESTS))
    if found and found.state != "archived":
        if found.active.record.digest == digest and found.limits == host.project.limits:
            return found
        if runtime.programs.plan(found.active.record.digest).source.format != SOURCE.format:
            message = f"Digests need the name {DIGESTS}, which another workflow has. Archive that one."
            raise ActionError("deployment.conflict", message)
    lifecycle.deploy(runtime, host.project, [plan], None)
    return deployments.load(runtime.store, DIGESTS)
