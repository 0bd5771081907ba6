"""What the archive costs in throughput, and Redis's memory as runs end: python -m benchmarks.archive"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator
from typing import Final, NamedTuple

from benchmarks import product
from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import Sandbox, sandbox
from benchmarks.workloads import timed
from workfile_celery.archive.mover import SETTLE_MS

_AT_ONCE: Final = 300
# Until then the mover has had nothing to move, or is still catching up.
_WARM_UP_S: Final = SETTLE_MS / 1000 + 5


class Sample(NamedTuple):
    at_s: float
    runs: int
    redis_bytes: int


class Load(NamedTuple):
    """The samples after the warm-up, and the processor time that each role used meanwhile."""

    samples: list[Sample]
    cpu_s: dict[str, float]

    @property
    def runs(self) -> int:
        return self.samples[-1].runs - self.samples[0].runs

    @property
    def runs_per_s(self) -> float:
        return self.runs / (self.samples[-1].at_s - self.samples[0].at_s)


def measure(*, runs: int, seconds: float, steps: int) -> Iterator[Figure]:
    """Run with the archive for `seconds` and `runs` at least, between two halves of that time without it."""
    before = _load(steps, seconds / 2)
    archived = _load(steps, seconds, runs, has_archive=True)
    after = _load(steps, seconds / 2)
    title, plain_per_s = f"{steps}-step runs", (before.runs_per_s + after.runs_per_s) / 2
    yield Figure(f"{title} without an archive", plain_per_s, "runs/s")
    yield Figure(f"{title} with PostgreSQL", archived.runs_per_s, "runs/s")
    yield Figure(f"{title}: with against without", archived.runs_per_s / plain_per_s, at_least=0.85)
    for name, load in (("without", after), ("with", archived)):
        for role, used_s in load.cpu_s.items():
            yield Figure(f"CPU for each run, {name}: {role}", used_s / load.runs * 1000, "ms")
    fifth = max(len(archived.samples) // 5, 1)
    early, late = (
        max(s.redis_bytes for s in part) for part in (archived.samples[:fifth], archived.samples[-fifth:])
    )
    yield Figure(f"Redis's peak up to {archived.samples[fifth - 1].runs:,} ended runs", early / 1e6, "MB")
    yield Figure(f"Redis's peak at {archived.samples[-1].runs:,} ended runs", late / 1e6, "MB")
    yield Figure("the late peak against the early", late / early, at_most=1.25)


def _load(steps: int, seconds: float, runs: int = 0, *, has_archive: bool = False) -> Load:
    with sandbox(patience_s=1800) as box:
        if has_archive:
            os.environ["WORKFILE_ARCHIVE_URL"] = box.start_postgres("archive")
        stack = Product(box, "--concurrency", 2)
        stack.deploy(chain=product.chain(steps))
        first, feed = stack.client.start("chain", {"number": 0}), _feed(stack, steps)
        warm_at = next(feed).at_s + (_WARM_UP_S if has_archive else min(seconds, 3))
        samples, cpu_before = [next(sample for sample in feed if sample.at_s >= warm_at)], box.cpu_seconds()
        while samples[-1].at_s - samples[0].at_s < seconds or samples[-1].runs < runs:
            samples.append(next(feed))
        cpu_s = {role: used - cpu_before[role] for role, used in box.cpu_seconds().items()}
        if has_archive:
            _check_archived(box, stack, first.id, steps)
        return Load(samples, cpu_s)


def _feed(stack: Product, steps: int) -> Iterator[Sample]:
    def numbers(first: int) -> list[int]:
        started = [stack.client.start("chain", {"number": first + at}) for at in range(_AT_ONCE)]
        return [run.result()["number"] - first for run in started]

    for first in itertools.count(0, _AT_ONCE):
        timed(lambda first=first: numbers(first), list(range(steps, steps + _AT_ONCE)))
        yield Sample(time.perf_counter(), first + _AT_ONCE, stack.redis.info("memory")["used_memory"])


def _check_archived(box: Sandbox, stack: Product, run: str, steps: int) -> None:
    box.wait_until(lambda: not stack.redis.exists(f"workfile:run:{run}"))
    timed(stack.client.run(run).result, {"number": steps})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.archive", description=__doc__)
    parser.add_argument("--runs", type=int, default=200_000, help="at least this many end with the archive")
    parser.add_argument("--seconds", type=float, default=30, help="the least that is timed, with and without")
    parser.add_argument("--steps", type=int, default=1)
    for figure in measure(**vars(parser.parse_args())):
        print(figure, flush=True)


if __name__ == "__main__":
    main()
