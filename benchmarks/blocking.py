"""The longest that any one script or command holds Redis, while each kind of work is unusually large."""

from collections.abc import Callable, Iterator
from typing import Final

from benchmarks import product
from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox
from workfile_celery.client import triggers
from workfile_celery.client.session import Session
from workfile_celery.project import load_project
from workfile_celery.store import dead_letters, journal
from workfile_celery.store.gates import workflow_id_of
from workfile_celery.store.runs import count_with_status
from workfile_triggers.admission import Incoming

_WAIT: Final = "wf.wait_for: {event.received: {name: paid}}"
_HELD: Final = f"steps: [{{reply: {{{_WAIT}}}}}]"
_LOOP: Final = "steps: [{each: {wf.for_each: range(%d), as: number, concurrency: %d, steps: [{one: {%s}}]}}]"


class _Watched:
    """A fleet whose Redis logs its slow commands."""

    def __init__(self, box: Sandbox) -> None:
        self.box, self.stack = box, Product(box, "--concurrency", 2, connectors=["benchmarks.feed"])
        self.stack.redis.config_set("slowlog-log-slower-than", 100, "slowlog-max-len", 1_000_000)
        self.session = box.cleanup.enter_context(Session(project=load_project(box.folder)))

    def longest(self, title: str) -> Figure:
        """Return the longest command since the last figure."""
        logged = self.stack.redis.slowlog_get(1_000_000)
        self.stack.redis.slowlog_reset()
        own = (entry["duration"] for entry in logged if not entry["command"].startswith(b"SLOWLOG"))
        return Figure(title, max(own, default=0) / 1000, "ms", at_most=50)

    def deliver(self, name: str, count: int) -> None:
        list(triggers.deliver(self.session, name, None, (Incoming({"n": n}) for n in range(count))))

    def until_runs(self, status: str, count: int) -> None:
        self.box.wait_until(lambda: count_with_status(self.session.store, status, None) == count)

    def until_gone(self, key: str, *arguments: str) -> None:
        self.box.wait_until(lambda: not self.stack.redis.exists(self.session.store.keys(key, *arguments)))


def _polls(box: Sandbox, quick: bool) -> Iterator[Figure]:
    fleet, count = _Watched(box), 300 if quick else 100_000
    store, workflow_id = fleet.session.store, workflow_id_of("polled")
    on = "on: {feed.rows: {count: %d, interval: 1h, take_existing: true}, %s}\nsteps: []"
    fleet.stack.deploy(polled=on % (count, "when: 1 / (row.n - row.n) > 0"))
    box.wait_until(lambda: dead_letters.count(store, workflow_id) == count)
    yield fleet.longest(f"a poll of {count:,} items, which become dead letters")
    fleet.stack.deploy(polled=on % (count, f"batch: {{size: {count // 2}}}"))
    fleet.until_runs("succeeded", 2)
    box.wait_until(lambda: not store.command("ZCOUNT", store.keys("due"), 0, store.now_ms()))
    yield fleet.longest("a deployment that redelivers them, into two batches")


def _lines(box: Sandbox, quick: bool) -> Iterator[Figure]:
    fleet, (workflows, each) = _Watched(box), (2, 3) if quick else (100, 100)
    names = [f"line{n}" for n in range(workflows)]
    text = "x-concurrency: %d\non: {feed.row: null}\n" + _HELD
    fleet.stack.deploy(**dict.fromkeys(names, text % 1))
    yield fleet.longest(f"deploying {workflows} workflows at once")
    for name in names:
        fleet.deliver(name, each)
    yield fleet.longest(f"delivering {workflows * each:,} events")
    fleet.stack.deploy(**dict.fromkeys(names, text % each))
    fleet.until_runs("waiting", workflows * each)
    yield fleet.longest("a deployment that releases all of their runs")
    fleet.stack.client.emit("paid", {})
    fleet.until_runs("succeeded", workflows * each)
    yield fleet.longest("one event that wakes them all")
    fleet.stack.deploy(hourly="on: {schedule.cron: {cron: '0 * * * *'}}\nx-concurrency: 1\n" + _HELD)
    until_ms = fleet.session.store.now_ms()
    since_ms = until_ms - workflows * each * 3_600_000
    entry, ticks = triggers.backfill(fleet.session, "hourly", None, since_ms, until_ms, again=False)
    list(triggers.deliver(fleet.session, "hourly", entry, ticks))
    yield fleet.longest(f"a backfill of {len(ticks):,} occurrences")


def _large_runs(box: Sandbox, quick: bool) -> Iterator[Figure]:
    fleet, count = _Watched(box), 5 if quick else 10_000
    client, store = fleet.stack.client, fleet.session.store
    fleet.stack.deploy(
        waits=_LOOP % (count, count, _WAIT + ', match: {order: "{{ number }}"}'),
        steps=_LOOP % (count, count, product.INCREMENT)
        + "\noutputs: {none: '{{ 1 / (len(each.iterations) * 0) }}'}",
    )
    run = client.start("waits")
    box.wait_until(lambda: fleet.stack.redis.hlen(store.keys("waits", run.id)) == count)
    client.emit("paid", {"order": 3}, run=run.id)
    run.cancel()
    fleet.until_runs("cancelled", 1)
    yield fleet.longest(f"a run with {count:,} waits gets an event, and is cancelled")
    run = client.start("steps")
    fleet.until_runs("failed", 1)
    yield fleet.longest(f"a run of {count:,} parallel steps")
    run.retry()
    fleet.until_runs("failed", 2)
    yield fleet.longest("its retry")
    # As if its retention were over.
    fleet.stack.redis.hset(store.keys("run", run.id), "ended_ms", 0)
    fleet.stack.redis.zadd(store.keys("due"), {f"remove_run|{run.id}|": 0})
    fleet.until_gone("journal", run.id)
    yield fleet.longest("its removal")


def _bulky_values(box: Sandbox, quick: bool) -> Iterator[Figure]:
    fleet, count = _Watched(box), 3 if quick else 100
    steps = ", ".join(f"{{page{n}: {{feed.page: {{}}}}}}" for n in range(count))
    fleet.stack.deploy(bulky=f"steps: [{steps}]")
    run = fleet.stack.client.start("bulky")
    run.result()
    list(journal.read_records(fleet.session.store, run.id))
    yield fleet.longest(f"storing and reading {count} results of 1 MB")


MEASURES: Final[list[Callable[[Sandbox, bool], Iterator[Figure]]]] = [
    _polls,
    _lines,
    _large_runs,
    _bulky_values,
]
