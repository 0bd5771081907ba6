"""The same workloads on every contender, in interleaved rounds, each on servers of its own."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

from benchmarks.report import Figure
from benchmarks.sandbox import ROOT, find_initdb
from benchmarks.workloads import Sizes

ON_CELERY: Final = ("workfile", "watched", "ceiling", "canvas")
PEERS: Final = ("dbos", "temporal", "prefect")
_QUICK: Final = Sizes(
    runs=6, steps=3, long_steps=5, long_runs=1, samples=3, rested_samples=1, width=10, warm_up=2, settle_s=0
)
# The slowest would take many minutes. Their figures are rates, so they still compare.
_FEWER: Final = {
    "temporal": {"runs": 100, "long_runs": 3, "samples": 50},
    "prefect": {"runs": 10, "long_runs": 1, "samples": 10, "warm_up": 2},
}
_WORKLOADS: Final = {
    "steps_per_s": ("many runs at once", "steps/s"),
    "long_run_ms": ("one long run", "ms"),
    "one_step_ms": ("a one-step run, start to result", "ms"),
    "rested_step_ms": ("the same on an idle fleet", "ms"),
    "fan_out_s": ("parallel steps and a join", "s"),
}


def compare(peers: list[str], peers_python: Path, rounds: int, quick: bool) -> Iterator[Figure]:
    if "temporal" in peers and not shutil.which("temporal"):
        print("  Temporal is left out: its `temporal` program is not on PATH.")
        peers = [name for name in peers if name != "temporal"]
    if "dbos" in peers and not find_initdb():
        print("  DBOS is left out: PostgreSQL's server is not installed.")
        peers = [name for name in peers if name != "dbos"]
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in (*ON_CELERY, *peers)}
    for number in range(1, rounds + 1):
        # Nobody is always first, or always follows the same contender.
        for name, own in list(results.items())[:: 1 if number % 2 else -1]:
            sizes = _QUICK if quick else replace(Sizes(), **_FEWER.get(name, {}))
            own.append(_compete(name, peers_python if name in PEERS else Path(sys.executable), sizes))
            print(f"Round {number}, {name}: {own[-1]}", file=sys.stderr, flush=True)
    medians = {
        key: {name: statistics.median(result[key] for result in own) for name, own in results.items()}
        for key in _WORKLOADS
    }
    for key, (title, unit) in _WORKLOADS.items():
        yield from (Figure(f"{title}: {name}", value, unit) for name, value in medians[key].items())
    yield from _ratios(medians)
    yield from _keyed({name: results[name] for name in ("workfile", "dbos") if name in results})
    for name in ("workfile", "ceiling"):
        for role in ("store", "worker"):
            used_ms = statistics.median(result["cpu_ms_per_step"][role] for result in results[name])
            yield Figure(f"CPU for each step: {name}'s {role}", used_ms, "ms")


def _keyed(results: dict[str, list[dict[str, Any]]]) -> Iterator[Figure]:
    rates = {name: statistics.median(each["events_per_s"] for each in own) for name, own in results.items()}
    yield from (Figure(f"events in order by key: {name}", rate, "events/s") for name, rate in rates.items())
    if "dbos" in rates:
        yield Figure("events in order by key against dbos", rates["workfile"] / rates["dbos"], "times", 2)


def _ratios(medians: dict[str, dict[str, float]]) -> Iterator[Figure]:
    rates = medians["steps_per_s"]
    peers = rates.keys() - {"workfile", "watched", "ceiling"}
    best = max(peers, key=rates.__getitem__)
    yield Figure(f"throughput against {best}", rates["workfile"] / rates[best], "times", 2.5)
    yield Figure(f"throughput with Flower against {best}", rates["watched"] / rates[best], "times", 1.5)
    yield Figure("throughput against the ceiling", rates["workfile"] / rates["ceiling"], "times")
    for key, target in (("long_run_ms", 2.5), ("one_step_ms", 1.3), ("fan_out_s", 2)):
        taken = medians[key]
        best = min(peers, key=taken.__getitem__)
        title = f"{_WORKLOADS[key][0]}: speed against {best}"
        yield Figure(title, taken[best] / taken["workfile"], "times", target)


def _compete(name: str, python: Path, sizes: Sizes) -> dict[str, Any]:
    done = subprocess.run(
        [python, "-m", f"benchmarks.contenders.{name}", json.dumps(asdict(sizes))],
        cwd=ROOT,
        env=os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{name} failed, as told above. --peers chooses which peers run.")
    return dict(json.loads(done.stdout.splitlines()[-1]))
