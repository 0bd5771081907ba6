"""Temporal's development server on SQLite, syncing every commit. It says little of a production cluster."""

import asyncio
import sys
import uuid
from datetime import timedelta
from typing import Any, Final

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.sandbox import HOST, Sandbox, announce_ready, free_port
from benchmarks.workloads import Sizes, compete

_QUEUE: Final = "runs"
_PRAGMAS: Final = ("journal_mode=WAL", "synchronous=FULL")
# Left alone, it would look for new tasks twenty times a second, in four partitions, and call home.
_SETTINGS: Final = (
    "history.transferProcessorMaxPollRPS=10000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "frontend.enableServerVersionCheck=false",
)


@activity.defn
async def increment(number: int) -> int:
    return number + 1


def _incremented(number: int) -> Any:
    return workflow.execute_activity(increment, number, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, number: int, steps: int) -> int:
        for _ in range(steps):
            number = await _incremented(number)
        return number


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self, width: int) -> int:
        return sum(await asyncio.gather(*map(_incremented, range(width))))


def work(address: str) -> None:
    async def serve() -> None:
        client = await Client.connect(address)
        code = {"workflows": [Chain, FanOut], "activities": [increment]}
        worker = Worker(client, task_queue=_QUEUE, workflow_runner=UnsandboxedWorkflowRunner(), **code)
        announce_ready()
        await worker.run()

    asyncio.run(serve())


class Temporal:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        port = free_port()
        box.start(
            "store",
            *("temporal", "server", "start-dev", "--headless", "--ip", HOST, "--port", port),
            *("--db-filename=data.db", "--log-level=error", "--disable-config-file", "--disable-config-env"),
            *(f"--sqlite-pragma={pragma}" for pragma in _PRAGMAS),
            *(f"--dynamic-config-value={setting}" for setting in _SETTINGS),
            env={"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        )
        box.wait_until(lambda: "Server:" in box.log.read_text())
        for _ in range(2):
            program = "import sys; from benchmarks.contenders.temporal import work; work(sys.argv[1])"
            box.start("worker", sys.executable, "-c", program, f"{HOST}:{port}")
        box.wait_for_workers(2)
        self._loop = box.cleanup.enter_context(asyncio.Runner())
        self._client = self._loop.run(Client.connect(f"{HOST}:{port}"))

    def chains(self, runs: int, steps: int) -> list[int]:
        async def together() -> list[int]:
            return await asyncio.gather(*(self._result(Chain.run, start, steps) for start in range(runs)))

        return self._loop.run(together())

    def fan_out(self, width: int) -> int:
        return self._loop.run(self._result(FanOut.run, width))

    async def _result(self, run: Any, *arguments: int) -> int:
        id = uuid.uuid4().hex
        return int(await self._client.execute_workflow(run, args=arguments, id=id, task_queue=_QUEUE))


if __name__ == "__main__":
    compete(Temporal, "temporalio")
