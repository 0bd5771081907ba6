"""Plans, stored by digest for as long as a run or a deployment needs them."""

from typing import Final

import msgspec

from workfile_celery.errors import WorkfileError
from workfile_celery.plan import canonical
from workfile_celery.plan.workflow import Plan
from workfile_celery.store import archived
from workfile_celery.store.codec import Packed
from workfile_celery.store.events import learn_shapes
from workfile_celery.store.store import Store

_UNUSED_PLAN_MS: Final = 3_600_000


def save_plan(store: Store, plan: Plan) -> str:
    """Store the plan, and return its digest. It expires unless a run or a deployment takes it up."""
    digest = canonical.digest(plan)
    learn_shapes(store, plan)
    store.replicated(
        "any", "save_plan", digest=digest, plan=Packed(canonical.canonical_json(plan)), ttl_ms=_UNUSED_PLAN_MS
    )
    return digest


def load_plan(store: Store, digest: str) -> Plan:
    data = store.command("GET", store.keys("plan", digest))
    if data is None and (archive := archived.of(store)):
        data = archive.plan(digest)
    if data is None:
        places = "Redis or the archive" if store.archive else "Redis"
        raise WorkfileError("plan.not_found", f"The plan {digest} is not in {places}.")
    return canonical.read_plan(msgspec.json.decode(data))
