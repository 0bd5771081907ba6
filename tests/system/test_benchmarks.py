"""The benchmarks run and check their own results. Their figures are not judged here."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="They read /proc.")]


def benchmark(module, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("part", "last_figure"),
    [
        ("comparison", "CPU for each step: ceiling's worker"),
        ("growth", "the late step against the early"),
        ("waits", "among many against among few"),
        ("blocking", "reading 3 results of 1 MB"),
        ("fairness", "behind the flood against idle"),
        ("footprint", "an ended 10-step run"),
        ("validation", "workfile validate, 300 lines"),
        ("pools", "threads with 2 slots: resident memory"),
    ],
)
def test_each_part_reaches_its_last_figure(part, last_figure):
    printed = benchmark("benchmarks", "--quick", "--rounds", "1", "--peers", "--only", part)
    assert last_figure in printed.splitlines()[-1]


def test_the_beat_is_measured_at_scale():
    sizes = ("--schedules=5", "--runs=110", "--timers=3", "--events=3", "--idle-s=0.1")
    figures = json.loads(benchmark("benchmarks.scale", *sizes))
    assert [row["keys"] for row in figures["admission"]] == [100, 110]


def test_the_shortcuts_are_measured_with_and_without():
    figures = json.loads(benchmark("benchmarks.shortcuts", "20"))
    assert list(figures["sender_us"]) == list(figures["scanner_ms"]) == ["with", "without"]


def test_the_clients_are_measured():
    figures = json.loads(benchmark("benchmarks.clients", "20"))
    assert (len(figures["start_cpu_us"]), figures["waits"]["threads"]) == (3, 1)
