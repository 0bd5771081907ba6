"""How long one step waits behind another workflow's flood."""

import statistics
import time
from collections.abc import Iterator

from benchmarks import product
from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import timed


def behind_a_flood(box: Sandbox, quick: bool) -> Iterator[Figure]:
    width, samples = (200, 2) if quick else (10_000, 50)
    stack = Product(box, "--concurrency", 2)
    stack.deploy(one=product.chain(1), flood=product.LOOP.format(concurrency=width, action=product.INCREMENT))

    def one_step_ms() -> float:
        time.sleep(0.02)
        return timed(lambda: stack.client.start("one", {"number": 0}).result(), {"number": 1}) * 1000

    one_step_ms()
    idle_ms = statistics.median(one_step_ms() for _ in range(samples))
    flood = stack.client.start("flood", {"count": width})
    flooded_ms = statistics.median(one_step_ms() for _ in range(samples))
    if not quick and flood.info().status == "succeeded":
        raise RuntimeError("The flood ended before the last sample was taken.")
    timed(flood.result, {"total": width * (width + 1) // 2})
    yield Figure("one step, idle", idle_ms, "ms")
    yield Figure(f"one step behind {width:,} of another workflow", flooded_ms, "ms")
    yield Figure("behind the flood against idle", flooded_ms / idle_ms, "times", at_most=10)
