"""What a growing value, unread results and a large event cost Redis and a worker.

python -m benchmarks.large_values [--times 10] [--blobs] [growing] [unread] [event]
"""

import argparse
import os
import time
from collections.abc import Iterator
from typing import Final

from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox, peak_memory_mb, sandbox
from workfile_celery.store.keys import Keys

_KEYS: Final = Keys("workfile")
_REPEAT: Final = "steps: [{pages: {max: %d, wf.repeat: [{page: {pages.get: {size: 100}}}, {all: %s}]}}]"
_LIST: Final = '"{{ (current.previous.all ?? []) + [page] }}"'
_GROWING: Final = {
    "a list": _LIST,
    "a string": "\"{{ (current.previous.all ?? '') + page }}\"",
    "a list through an action": f"{{pages.echo: {{value: {_LIST}}}}}",
}
_UNREAD: Final = (
    "steps: [{each: {wf.for_each: range(%d), as: n, steps: [{page: {pages.get: {size: 100000}}}]}}]"
)
_WAITER: Final = "steps: [{news: {wf.wait_for: {event.received: {name: news}}}}]"


def _fleet(box: Sandbox) -> Product:
    stack = Product(box, "--concurrency", 2, connectors=["benchmarks.pages"])
    stack.redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
    return stack


def _used_mb(stack: Product) -> float:
    return int(stack.redis.info("memory")["used_memory"]) / 2**20


def _peaks(stack: Product) -> Iterator[Figure]:
    peak_mb = max(map(peak_memory_mb, stack.box.pids("worker")))
    yield Figure("a worker's process, or its deciding process, at its peak", peak_mb, "MB", at_most=300)
    longest_us = max((entry["duration"] for entry in stack.redis.slowlog_get(100_000)), default=0)
    yield Figure("the longest script", longest_us / 1000, "ms", at_most=50)


def growing(box: Sandbox, quick: bool, times: float = 1) -> Iterator[Figure]:
    stack, passes = _fleet(box), 20 if quick else int(1000 * times)
    for kind, step in _GROWING.items():
        stack.deploy(gather=_REPEAT % (passes, step))
        before, began = _used_mb(stack), time.perf_counter()
        stack.client.start("gather").result()
        title = f"{kind} that gains 100 bytes, {passes:,} times"
        yield Figure(title, _used_mb(stack) - before, "MB", at_most=5 * times)
        yield Figure("its run", time.perf_counter() - began, "s")
    yield from _peaks(stack)


def unread(box: Sandbox, quick: bool, times: float = 1) -> Iterator[Figure]:
    stack, count = _fleet(box), 20 if quick else int(2000 * times)
    stack.deploy(loop=_UNREAD % count)
    before, began = _used_mb(stack), time.perf_counter()
    stack.client.start("loop").result()
    yield Figure(f"a loop of {count:,} results of 100 KB", time.perf_counter() - began, "s")
    yield Figure("Redis after it", _used_mb(stack) - before, "MB")
    yield from _peaks(stack)


def event(box: Sandbox, quick: bool, times: float = 1) -> Iterator[Figure]:
    stack, count = _fleet(box), 5 if quick else int(500 * times)
    stack.deploy(waiter=_WAITER)
    for _ in range(count):
        stack.client.start("waiter")
    before = _used_mb(stack)
    stack.client.emit("news", {"body": os.urandom(50_000).hex()})
    box.wait_until(lambda: stack.redis.zcard(_KEYS("runs_with_status", "succeeded")) == count)
    copies = (_used_mb(stack) - before) * 2**20 / count / 100_000
    yield Figure(
        f"an event of 100 KB, in each of {count:,} runs that it wakes", copies, "copies", at_most=1.5
    )
    yield from _peaks(stack)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growing, unread, event)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_values", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--times", type=float, default=1, help="How many times the usual size.")
    parser.add_argument("--blobs", action="store_true", help="With a blob store, in a folder.")
    options = parser.parse_args()
    for name in options.parts:
        with sandbox(patience_s=1800) as own_box:
            if options.blobs:
                os.environ["WORKFILE_BLOB_URL"] = str(own_box.folder / "blobs")
            for figure in parts[name](own_box, False, options.times):
                print(figure, flush=True)
