"""Whether a step costs more in a large run, and an event among many waits."""

import statistics
from collections.abc import Iterator
from typing import Final

from benchmarks import product
from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox, peak_memory_mb
from benchmarks.workloads import timed
from workfile_celery.store.keys import Keys

_KEYS: Final = Keys("workfile")
_WAITER: Final = """
inputs: {order: {type: int, required: true}}
steps:
  - reply:
      wf.wait_for: {event.received: {name: paid}}
      match: {order: "{{ inputs.order }}"}
outputs: {order: "{{ reply.event.order }}"}
"""


def loops(box: Sandbox, quick: bool) -> Iterator[Figure]:
    stack = Product(box, "--concurrency", 2)
    stack.deploy(loop=product.LOOP.format(concurrency=20, action=product.INCREMENT))

    def each_ms(count: int) -> float:
        total = {"total": count * (count + 1) // 2}
        return timed(lambda: stack.client.start("loop", {"count": count}).result(), total) * 1000 / count

    few, many = (10, 100) if quick else (10_000, 100_000)
    each_ms(few // 10)
    stack.redis.config_set("slowlog-log-slower-than", 100 if quick else 2000, "slowlog-max-len", 100_000)
    few_ms, many_ms = each_ms(few), each_ms(many)
    yield Figure(f"each of {few:,} iterations", few_ms, "ms")
    yield Figure(f"each of {many:,} iterations", many_ms, "ms")
    yield Figure("the larger loop against the smaller", many_ms / few_ms, "times", at_most=1.3)
    yield Figure(
        "a worker process at its peak", max(map(peak_memory_mb, box.pids("worker"))), "MB", at_most=300
    )
    longest_us = max((entry["duration"] for entry in stack.redis.slowlog_get(100_000)), default=0)
    yield Figure("the longest script", longest_us / 1000, "ms", at_most=50)


def long_run(box: Sandbox, quick: bool) -> Iterator[Figure]:
    steps, window = (60, 20) if quick else (10_000, 200)
    stack = Product(box, "--concurrency", 2)
    stack.deploy(long=product.chain(steps), short=product.chain(window))
    stack.client.start("short", {"number": 0}).result()
    run = stack.client.start("long", {"number": 0})
    timed(run.result, {"number": steps})
    records = stack.redis.xrange(_KEYS("journal", run.id))
    claimed_ms = [int(fields[b"t"]) for _, fields in records if b"k" in fields]
    # The first claims also wait for each process to load the plan.
    early_ms = (claimed_ms[window + window // 10] - claimed_ms[window // 10]) / window
    late_ms = (claimed_ms[-1] - claimed_ms[-1 - window]) / window
    yield Figure(f"a step near the {window // 2}th", early_ms, "ms")
    yield Figure(f"a step near the {steps:,}th", late_ms, "ms")
    yield Figure("the late step against the early", late_ms / early_ms, "times", at_most=1.3)


def waits(box: Sandbox, quick: bool) -> Iterator[Figure]:
    few, many, samples = (5, 50, 3) if quick else (500, 50_000, 300)
    stack = Product(box, "--concurrency", 2)
    stack.deploy(waiter=_WAITER)
    client, orders, waiting = stack.client, iter(range(10**9)), {}

    def open_waits(count: int) -> None:
        while len(waiting) < count:
            order = next(orders)
            waiting[order] = client.start("waiter", {"order": order})
        box.wait_until(lambda: stack.redis.zcard(_KEYS("runs_with_status", "waiting")) == count, 0.005)

    def wake_oldest(count: int) -> float:
        open_waits(count)
        order = next(iter(waiting))
        run = waiting.pop(order)
        return timed(lambda: client.emit("paid", {"order": order}) or run.result(), {"order": order})

    taken_ms = {}
    for count in (few, many):
        taken_ms[count] = statistics.median(wake_oldest(count) for _ in range(samples)) * 1000
        yield Figure(f"an event to its run's result, among {count:,} waits", taken_ms[count], "ms")
    yield Figure("among many against among few", taken_ms[many] / taken_ms[few], "times", at_most=1.5)
