"""Who holds and who waits: a workflow's keys, tenants, throttles, slots and groups, for people to read."""

import json
from dataclasses import dataclass
from typing import Final, Literal

import msgspec

from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.store.admit import count_kept
from workfile_celery.store.deployments import Deployment
from workfile_celery.store.gate_lines import Rank, count_ahead, first_in_order, stride_of
from workfile_celery.store.gates import Gates
from workfile_celery.store.store import Store
from workfile_celery.store.versioning import is_newer

_RUNS_SHOWN: Final = 100


@dataclass(frozen=True)
class Line:
    """`waiting` lists the first runs in order, and `waiting_count` counts them all."""

    key: Value
    holder: str | None
    waiting: list[str]
    waiting_count: int


@dataclass(frozen=True)
class Group:
    entry: str
    key: Value
    events: int
    opened_at: str
    closes_at: str | None


@dataclass(frozen=True)
class Queues:
    """`kept_events` and `closed_groups` wait for a worker, or for the end of a pause.

    `tenants` are those for which runs wait, and `concurrency` is the line at the workflow's own limit.
    """

    workflow: str
    state: str
    running: int
    queued: int
    kept_events: int
    closed_groups: int
    key_count: int
    keys: list[Line]
    tenant_count: int
    tenants: list[Line]
    throttles: list[Line]
    concurrency: Line
    batches: list[Group]
    debounces: list[Group]
    problem: str | None


@dataclass(frozen=True)
class AtGate:
    """`first` and `ahead` are of the line at that gate, as it stands now."""

    gate: Literal["key", "tenant", "throttle", "slot"]
    gates: Gates
    first: str | None
    ahead: int | None
    priority: int


def read_queues(store: Store, deployment: Deployment, limit: int) -> Queues:
    """At most `limit` of each kind of line and group, those that have stood longest first."""
    workflow_id, keys = deployment.id, store.keys
    fields, load = store.hashes([keys("deployment", workflow_id), keys("load", workflow_id)])
    held = store.command("ZRANGE", keys("held_keys", workflow_id), 0, limit - 1)
    lanes = sorted(store.command("SRANDMEMBER", keys("throttle_lanes", workflow_id), limit))
    by_key = (_key_line(store, keys("key_line", workflow_id, key.decode())) for key in held)
    by_lane = (_throttle_line(store, lane.decode()) for lane in lanes)
    tenants = store.command("ZRANGE", keys("tenants", workflow_id), 0, limit - 1)
    by_tenant = (_tenant_line(store, tenant.decode()) for tenant in tenants)
    groups = _open_groups(store, deployment, limit)
    return Queues(
        deployment.name,
        deployment.state,
        running=int(load.get("running", 0)),
        queued=int(load.get("queued", 0)),
        kept_events=count_kept(store, workflow_id),
        closed_groups=store.command("LLEN", keys("closed_groups", workflow_id)),
        key_count=store.command("ZCARD", keys("held_keys", workflow_id)),
        keys=[line for line in by_key if line],
        tenant_count=store.command("ZCARD", keys("tenants", workflow_id)),
        tenants=[line for line in by_tenant if line],
        throttles=[line for line in by_lane if line],
        concurrency=Line(None, None, *_in_turn(store, "slot", workflow_id)),
        batches=[group for kind, group in groups if kind == b"batch"],
        debounces=[group for kind, group in groups if kind == b"debounce"],
        problem=fields.get("problem", b"").decode() or None,
    )


def gate_of(store: Store, run: str) -> AtGate | None:
    """Return where a queued run stands."""
    gate, text, stored = store.command("HMGET", store.keys("run", run), "gate", "gates", "priority")
    if not gate:
        return None
    gate, gates, priority = gate.decode(), msgspec.json.decode(text, type=Gates), int(stored or 0)
    if gate == "key":
        line = store.keys("key_line", gates.workflow_id, gates.key)
        first = next(map(bytes.decode, store.command("ZRANGE", line, 0, 0)), None)
        return AtGate(gate, gates, first, store.command("ZRANK", line, run), priority)
    id = gates.workflow_id
    if gate == "tenant" and gates.tenant:
        id = gates.tenant.key
    elif gate == "throttle" and gates.throttle:
        id = gates.throttle.lane
    ranks = _ranks(store, gate, id)
    position = store.command("ZRANK", _rank_key(store, gate, id, priority), run)
    # It may have moved on between these reads.
    ahead = count_ahead(ranks, priority, position) if position is not None and priority in ranks else None
    return AtGate(gate, gates, next(iter(first_in_order(ranks, 1)), None), ahead, priority)


def _rank_key(store: Store, gate: str, id: str, priority: int) -> str:
    return store.keys("priority_line", id, priority) if priority else store.keys(f"{gate}_line", id)


def _ranks(store: Store, gate: str, id: str) -> dict[int, Rank]:
    [turns] = store.hashes([store.keys("line_turns", id)])
    ranks = {}
    for priority, turn_in in ({0: stride_of(0)} | {int(p): int(n) for p, n in turns.items()}).items():
        runs, count = _standing(store, _rank_key(store, gate, id, priority))
        ranks[priority] = Rank(turn_in, count, runs)
    return ranks


def _in_turn(store: Store, gate: str, id: str) -> tuple[list[str], int]:
    ranks = _ranks(store, gate, id)
    return first_in_order(ranks, _RUNS_SHOWN), sum(rank.count for rank in ranks.values())


def _standing(store: Store, line: str) -> tuple[list[str], int]:
    runs = [run.decode() for run in store.command("ZRANGE", line, 0, _RUNS_SHOWN - 1)]
    return runs, len(runs) if len(runs) < _RUNS_SHOWN else store.command("ZCARD", line)


def _gates_of_first(store: Store, runs: list[str]) -> Gates | None:
    text = runs and store.command("HGET", store.keys("run", runs[0]), "gates")
    return msgspec.json.decode(text, type=Gates) if text else None


def _key_line(store: Store, line: str) -> Line | None:
    runs, count = _standing(store, line)
    gates = _gates_of_first(store, runs)
    return Line(json.loads(gates.label), runs[0], runs[1:], count - 1) if gates and gates.label else None


def _tenant_line(store: Store, tenant: str) -> Line | None:
    runs, count = _in_turn(store, "tenant", tenant)
    gates = _gates_of_first(store, runs)
    return Line(json.loads(gates.tenant.label), None, runs, count) if gates and gates.tenant else None


def _throttle_line(store: Store, lane: str) -> Line | None:
    runs, count = _in_turn(store, "throttle", lane)
    gates = _gates_of_first(store, runs)
    return Line(json.loads(gates.throttle.label), None, runs, count) if gates and gates.throttle else None


def _open_groups(store: Store, deployment: Deployment, limit: int) -> list[tuple[bytes, Group]]:
    entries = deployment.version.record.entries.values() if deployment.version else []
    numbers = []
    for shape in filter(None, (entry.shape for entry in entries)):
        index = store.keys("open_groups", deployment.id, shape)
        found = store.send(lambda index=index: store.redis.zrange(index, 0, limit - 1, withscores=True))  # type: ignore[misc]
        numbers += [int(score) for _, score in found]
    numbers = sorted(numbers)[:limit]
    rows = store.hashes([store.keys("group", number) for number in numbers])
    return [
        (row["kind"], _group(store, number, row))
        for number, row in zip(numbers, rows, strict=True)
        if row and not is_newer(row["format"])
    ]


def _group(store: Store, number: int, fields: dict[str, bytes]) -> Group:
    return Group(
        fields["entry"].decode(),
        json.loads(fields["label"]),
        store.command("LLEN", store.keys("group_events", number)) // 3,
        times.timestamp_at(int(fields["opened_ms"])),
        times.timestamp_at(int(fields["closes_ms"])) if "closes_ms" in fields else None,
    )
