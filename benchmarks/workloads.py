"""The workloads that the contenders run. A step adds one to a number, and every result is checked."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Protocol, runtime_checkable

from benchmarks.sandbox import Sandbox, sandbox


@dataclass(frozen=True)
class Sizes:
    runs: int = 300
    steps: int = 10
    long_steps: int = 100
    long_runs: int = 5
    samples: int = 200
    rested_samples: int = 15
    width: int = 1000
    warm_up: int = 20
    keys: int = 30
    settle_s: float = 2


class Contender(Protocol):
    def chains(self, runs: int, steps: int) -> list[int]:
        """Start all the runs, then collect their results. Run `n` counts up from `n`."""

    def fan_out(self, width: int) -> int:
        """The sum of the step's results for 0 to `width` - 1, taken in parallel."""


@runtime_checkable
class Ordering(Protocol):
    def keyed(self, events: int, keys: int) -> list[int]:
        """Send the events, and collect their 3-step runs, which go one at a time for each key."""


def compete(start: Callable[[Sandbox, Sizes], Contender], package: str) -> None:
    """A contender's `main`. Its argument is the sizes, as JSON."""
    sizes = Sizes(**json.loads(sys.argv[1] if sys.argv[1:] else "{}"))
    with sandbox(patience_s=600) as box:
        figures = _measure(start(box, sizes), box, sizes)
    print(json.dumps({"version": version(package), **figures}))


def _measure(contender: Contender, box: Sandbox, sizes: Sizes) -> dict[str, object]:
    _time_chains(contender, 1, 1)
    # A fleet answers before all of its processes have started up, and those would take a core from the rest.
    time.sleep(sizes.settle_s)
    _time_chains(contender, sizes.warm_up, sizes.steps)
    _time_fan_out(contender, 2)
    long_s = [_time_chains(contender, 1, sizes.long_steps) for _ in range(sizes.long_runs)]
    short_s = [_time_chains(contender, 1, 1) for _ in range(sizes.samples)]
    rested_s = [_time_after_rest(contender) for _ in range(sizes.rested_samples)]
    steps = sizes.runs * sizes.steps
    before = box.cpu_seconds()
    many_s = _time_chains(contender, sizes.runs, sizes.steps)
    after = box.cpu_seconds()
    keyed = {"events_per_s": _events_per_s(contender, sizes)} if isinstance(contender, Ordering) else {}
    return keyed | {
        "steps_per_s": steps / many_s,
        "long_run_ms": statistics.median(long_s) * 1000,
        "one_step_ms": statistics.median(short_s) * 1000,
        "rested_step_ms": statistics.median(rested_s) * 1000,
        "fan_out_s": _time_fan_out(contender, sizes.width),
        "cpu_ms_per_step": {role: round((after[role] - before[role]) * 1000 / steps, 3) for role in after},
    }


def _events_per_s(contender: Ordering, sizes: Sizes) -> float:
    def seconds_for(events: int) -> float:
        return timed(lambda: contender.keyed(events, sizes.keys), [start + 3 for start in range(events)])

    seconds_for(sizes.warm_up)
    return sizes.runs / seconds_for(sizes.runs)


def _time_chains(contender: Contender, runs: int, steps: int) -> float:
    return timed(lambda: contender.chains(runs, steps), [start + steps for start in range(runs)])


def _time_after_rest(contender: Contender) -> float:
    """Time a 1-step run on a fleet that has gone idle, whose slots no longer wait for work themselves."""
    time.sleep(0.2)
    return _time_chains(contender, 1, 1)


def _time_fan_out(contender: Contender, width: int) -> float:
    return timed(lambda: contender.fan_out(width), sum(range(1, width + 1)))


def timed(work: Callable[[], object], expected: object) -> float:
    began = time.perf_counter()
    result = work()
    taken_s = time.perf_counter() - began
    if result != expected:
        raise RuntimeError(f"Expected {expected!r:.200}, and got {result!r:.200}.")
    return taken_s
