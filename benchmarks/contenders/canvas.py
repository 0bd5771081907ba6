"""Celery's chains and chords, acknowledged late, which is as durable as they get."""

import gc

from celery import Celery, chain, chord

from benchmarks.contenders import stock_celery
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import Sizes, compete

app = Celery("canvas")
app.conf.task_acks_late = True


@app.task(name="increment")
def increment(number: int) -> int:
    return number + 1


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


class Canvas:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        stock_celery.start(box, "benchmarks.contenders.canvas", keeps_results=True)
        # A result speaks to Redis when it is collected, so that must come before Redis stops.
        box.cleanup.callback(gc.collect)

    def chains(self, runs: int, steps: int) -> list[int]:
        def links(start: int) -> list[object]:
            return [increment.s(start), *(increment.s() for _ in range(1, steps))]

        started = [chain(links(start)).apply_async() for start in range(runs)]
        return [result.get(follow_parents=False) for result in started]

    def fan_out(self, width: int) -> int:
        joined = chord(map(increment.s, range(width)), total.s()).apply_async()
        return int(joined.get(follow_parents=False))


if __name__ == "__main__":
    compete(Canvas, "celery")
