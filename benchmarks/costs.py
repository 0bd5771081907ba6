"""What a run leaves in Redis, how long a check takes, and what each pool makes of slow calls."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import product
from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import ROOT, Sandbox, memory_share_mb
from benchmarks.workloads import timed


def footprint(box: Sandbox, quick: bool) -> Iterator[Figure]:
    stack = Product(box, "--concurrency", 2)
    stack.deploy(chain=product.chain(10))

    def bytes_after(runs: int) -> int:
        started = [stack.client.start("chain", {"number": 0}) for _ in range(runs)]
        timed(lambda: [run.result() for run in started], [{"number": 10}] * runs)
        return sum(stack.redis.memory_usage(key, samples=0) or 0 for key in set(stack.redis.scan_iter()))

    runs = 5 if quick else 1000
    before = bytes_after(runs // 5)
    yield Figure("an ended 10-step run", (bytes_after(runs) - before) / runs / 1000, "KB", at_most=6)


def validation(box: Sandbox, quick: bool) -> Iterator[Figure]:
    product.make_project(box)
    command = [Path(sys.executable).with_name("workfile"), "validate", "checked.yaml"]

    def validate() -> int:
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=box.folder, env=environment, capture_output=True, check=False)
        return done.returncode

    for lines, most_s in ((200, 0.4), (300 if quick else 5000, 2)):
        (box.folder / "checked.yaml").write_text(product.chain(lines // 3))
        taken_s = statistics.median(timed(validate, 0) for _ in range(1 if quick else 7))
        yield Figure(f"workfile validate, {lines:,} lines", taken_s, "s", at_most=most_s)


def slow_calls(box: Sandbox, quick: bool, pool: str, slots: int) -> Iterator[Figure]:
    slots, steps = (2, 2) if quick else (slots, 20)
    stack = Product(box, "--pool", pool, "--concurrency", slots)
    action = 'bench.fetch: {number: "{{ number }}", wait_ms: 50}'
    stack.deploy(calls=product.LOOP.format(concurrency=1, action=action))

    def seconds_for(count: int) -> float:
        def totals() -> list[object]:
            started = [stack.client.start("calls", {"count": count}) for _ in range(2 * slots)]
            return [run.result()["total"] for run in started]

        return timed(totals, [count * (count + 1) // 2] * 2 * slots)

    seconds_for(2)
    title = f"50 ms calls, {pool} with {slots} slots"
    yield Figure(title, 2 * slots * steps / seconds_for(steps), "steps/s")
    yield Figure(f"{title}: resident memory", sum(map(memory_share_mb, box.pids("worker"))), "MB")
