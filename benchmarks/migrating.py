"""How long it takes to move waiting runs to a new version. `python -m benchmarks.migrating` runs it alone."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any, Final

from benchmarks.product import Product
from benchmarks.report import Figure
from benchmarks.sandbox import ROOT, Sandbox, sandbox

_RUNS: Final = 10_000
_WAITER: Final = """
inputs: {order: {type: int, required: true}}
steps:
  - placed: {bench.increment: {number: "{{ inputs.order }}"}}
  - paid: {wf.wait_for: {event.received: {name: paid}}, match: {order: "{{ inputs.order }}"}, timeout: DAYSd}
  - billed: {bench.increment: {number: "{{ placed + DAYS }}"}}
outputs: {billed: "{{ billed }}"}
"""


def waiting_runs(box: Sandbox, quick: bool) -> Iterator[Figure]:
    return _move(box, 30 if quick else _RUNS)


def _move(box: Sandbox, count: int) -> Iterator[Figure]:
    stack = Product(box, "--concurrency", 2)
    stack.deploy(waiter=_WAITER.replace("DAYS", "30"))
    runs = [stack.client.start("waiter", {"order": order}) for order in range(count)]
    box.wait_until(lambda: not stack.client.runs(status="running", limit=1), 0.2)
    (box.folder / "waiter.yaml").write_text(_WAITER.replace("DAYS", "45"))
    [deployed], deploy_s = _command(box, "deploy", "waiter.yaml")
    _, preview_s = _command(box, "migrate", "--workflow", "waiter")
    before_s = os.times().children_user + os.times().children_system
    migration, move_s = _command(box, "migrate", "--workflow", "waiter", "--yes")
    cpu_s = os.times().children_user + os.times().children_system - before_s
    _, again_s = _command(box, "deploy", "waiter.yaml")
    moved = sum(len(group["runs"]) for group in migration["groups"] if group["verdict"] == "moved")
    if not moved == deployed["older_runs"]["count"] == count:
        raise RuntimeError(
            f"Of {count} runs, {moved} moved, and the deploy counted {deployed['older_runs']}."
        )
    for order in (0, count // 2, count - 1):
        stack.client.emit("paid", {"order": order})
        if (result := runs[order].result()) != {"billed": order + 47}:
            raise RuntimeError(f"A run that was moved gave {result}.")
    yield Figure(f"workfile deploy, with {count:,} runs on the old version", deploy_s, "s")
    yield Figure("workfile deploy, with as many on the new one", again_s, "s")
    yield Figure(f"workfile migrate, previewing {count:,} waiting runs", preview_s, "s")
    yield Figure("workfile migrate, moving them", move_s, "s", at_most=60 if count == _RUNS else None)
    yield Figure("the command's CPU for each move", cpu_s * 1000 / count, "ms")


def _command(box: Sandbox, *arguments: str) -> tuple[Any, float]:
    """Return what the command printed, and the seconds from its start to its exit."""
    command, began = [sys.executable, "-m", "workfile_celery", *arguments, "--json"], time.perf_counter()
    with box.log.open("ab") as log:
        printed = subprocess.check_output(
            command, cwd=box.folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=log
        )
    return json.loads(printed), time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=_RUNS)
    with sandbox(patience_s=1800) as alone:
        print(*_move(alone, parser.parse_args().runs), sep="\n")
