"""Who holds and who waits: a workflow's keys, throttles, slots and groups, for people to read."""

import json
from dataclasses import dataclass
from typing import Final

import msgspec

from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.store.deployments import Deployment, read_hashes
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
class Lines:
    """`kept_events` and `closed_groups` wait for a worker, or for the end of a pause."""

    workflow: str
    state: str
    running: int
    queued: int
    kept_events: int
    closed_groups: int
    key_count: int
    keys: list[Line]
    throttles: list[Line]
    concurrency: Line
    batches: list[Group]
    debounces: list[Group]
    problem: str | None


def read_lines(store: Store, deployment: Deployment, limit: int) -> Lines:
    """At most `limit` of each kind of line and group, those that have stood longest first."""
    w, keys = deployment.id, store.keys
    fields, load = read_hashes(store, [keys("deployment", w), keys("load", w)])
    held = store.command("ZRANGE", keys("held_keys", w), 0, limit - 1)
    lanes = sorted(store.command("SRANDMEMBER", keys("throttle_lanes", w), limit))
    by_key = (_key_line(store, keys("key_line", w, key.decode())) for key in held)
    by_lane = (_throttle_line(store, keys("throttle_line", lane.decode())) for lane in lanes)
    groups = _open_groups(store, deployment, limit)
    return Lines(
        deployment.name,
        deployment.state,
        running=int(load.get("running", 0)),
        queued=int(load.get("queued", 0)),
        kept_events=store.command("LLEN", keys("intake", w)) // 4,
        closed_groups=store.command("LLEN", keys("closed_groups", w)),
        key_count=store.command("ZCARD", keys("held_keys", w)),
        keys=[line for line in by_key if line],
        throttles=[line for line in by_lane if line],
        concurrency=Line(None, None, *_standing(store, keys("slot_line", w))),
        batches=[group for kind, group in groups if kind == b"batch"],
        debounces=[group for kind, group in groups if kind == b"debounce"],
        problem=fields.get("problem", b"").decode() or None,
    )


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


def _throttle_line(store: Store, line: str) -> Line | None:
    runs, count = _standing(store, line)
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
    rows = read_hashes(store, [store.keys("group", number) for number in numbers])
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
