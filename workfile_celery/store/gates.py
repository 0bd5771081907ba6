"""What a run must pass before it starts. include/gates.lua keeps the lines."""

import functools
import hashlib
import json
from typing import Final

import msgspec

from workfile_celery.engine.terms import Terms
from workfile_celery.plan.record import Record
from workfile_celery.plan.values import Value, conceal
from workfile_celery.store.codec import Codec
from workfile_celery.store.digests import digest_of, twins_of

_LONGEST_LABEL: Final = 200


@functools.lru_cache(4096)
def workflow_id_of(name: str) -> str:
    """Return what stands for the workflow in keys and scripts, since its name may hold any character."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:20]


class ThrottleGate(Record, frozen=True):
    lane: str
    limit: int
    per_ms: int
    label: str


class TenantGate(Record, frozen=True):
    """`key` is a digest of the workflow and the value of `x-concurrency.by`."""

    key: str
    limit: int
    label: str


class Gates(Record, frozen=True):
    """`key` is a digest of the `queue_by` value. A label is such a value as JSON that is safe to show."""

    workflow_id: str = msgspec.field(name="w")
    concurrency: int | None = None
    deployed: bool = False
    key: str | None = None
    label: str | None = None
    throttle: ThrottleGate | None = None
    tenant: TenantGate | None = None
    # Without one, a child run has its parent's.
    priority: int | None = None


def gates_for(codec: Codec, workflow: str, terms: Terms) -> tuple[Gates, dict[str, str]]:
    """Return the gates that every run on these terms passes, and the twins of their digests."""
    workflow_id, tenant, twins = workflow_id_of(workflow), None, {}
    if terms.tenant_limit:
        digest = digest_of(codec, [workflow_id, terms.tenant])
        tenant, twins = TenantGate(digest.own, terms.tenant_limit, label_of(terms.tenant)), twins_of(digest)
    return Gates(workflow_id, terms.concurrency, tenant=tenant, priority=terms.priority), twins


def with_trigger_gates(gates: Gates, of: Gates) -> Gates:
    """Return `gates` with those that another run got from its trigger entry."""
    return msgspec.structs.replace(
        gates, deployed=of.deployed, key=of.key, label=of.label, throttle=of.throttle
    )


def label_of(value: Value) -> str:
    shown = conceal(value)
    text = json.dumps(shown)
    if len(text) <= _LONGEST_LABEL:
        return text
    whole = (shown if isinstance(shown, str) else text).encode(errors="replace").decode()
    return json.dumps(whole if len(whole) <= _LONGEST_LABEL else whole[:_LONGEST_LABEL] + "...")
