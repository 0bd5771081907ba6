"""DBOS on PostgreSQL, which syncs every commit by default. Two processes take its runs from a queue."""

import asyncio
import os
import signal
import sys
from typing import Any, Final

from dbos import DBOS, DBOSClient

from benchmarks.sandbox import Sandbox, announce_ready
from benchmarks.workloads import Sizes, compete

# A hundred times as often as its default. More often than this takes time from the steps.
_POLL_S: Final = 0.01
_RUNS_IN_EACH_WORKER: Final = 4


@DBOS.step()
def increment(number: int) -> int:
    return number + 1


@DBOS.step()
async def increment_concurrently(number: int) -> int:
    return number + 1


@DBOS.workflow(name="chain")
def chain(number: int, steps: int) -> int:
    for _ in range(steps):
        number = increment(number)
    return number


# In one process, which is faster than sending each branch through the queue.
@DBOS.workflow(name="fan_out")
async def fan_out(width: int) -> int:
    return sum(await asyncio.gather(*map(increment_concurrently, range(width))))


def work(url: str) -> None:
    identity = {"name": "bench", "application_version": "1", "executor_id": f"worker{os.getpid()}"}
    DBOS(config={**identity, "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue("runs", polling_interval_sec=_POLL_S, worker_concurrency=_RUNS_IN_EACH_WORKER)
    DBOS.register_queue(
        "keyed",
        polling_interval_sec=_POLL_S,
        worker_concurrency=_RUNS_IN_EACH_WORKER,
        partition_concurrency=1,
    )
    announce_ready()
    signal.pause()


class Dbos:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        url = box.start_postgres()
        # One at a time, since the first creates the tables.
        for count in (1, 2):
            program = "import sys; from benchmarks.contenders.dbos import work; work(sys.argv[1])"
            box.start("worker", sys.executable, "-c", program, url)
            box.wait_for_workers(count)
        self._client = DBOSClient(system_database_url=url)
        box.cleanup.callback(self._client.destroy)
        # A worker notices its queue only after a while, and both must be at work before the clock starts.
        box.wait_until(lambda: len(self._executors(4 * _RUNS_IN_EACH_WORKER)) == 2)

    def chains(self, runs: int, steps: int) -> list[int]:
        started = [self._enqueue("chain", start, steps) for start in range(runs)]
        return [run.get_result(polling_interval_sec=_POLL_S / 2) for run in started]

    def keyed(self, events: int, keys: int) -> list[int]:
        options = {"queue_name": "keyed", "workflow_name": "chain"}
        sent = [
            self._client.enqueue(options | {"queue_partition_key": str(n % keys)}, n, 3)
            for n in range(events)
        ]
        return [run.get_result(polling_interval_sec=_POLL_S / 2) for run in sent]

    def fan_out(self, width: int) -> int:
        return int(self._enqueue("fan_out", width).get_result(polling_interval_sec=2 * _POLL_S))

    def _executors(self, runs: int) -> set[str]:
        started = [self._enqueue("chain", 0, 1) for _ in range(runs)]
        for run in started:
            run.get_result(polling_interval_sec=_POLL_S)
        return {run.get_status().executor_id for run in started}

    def _enqueue(self, workflow: str, *arguments: int) -> Any:
        return self._client.enqueue({"queue_name": "runs", "workflow_name": workflow}, *arguments)


if __name__ == "__main__":
    compete(Dbos, "dbos")
