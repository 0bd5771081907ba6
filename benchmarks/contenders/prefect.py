"""Prefect on its SQLite server, with results kept in files. Two warm processes call its flows directly."""

import functools
import multiprocessing
import os
import sys
from typing import Any, Final

from benchmarks.sandbox import HOST, Sandbox, free_port, is_listening
from benchmarks.workloads import Sizes, compete

_QUIET: Final = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_LEVEL": "ERROR",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


@functools.cache
def _flows() -> dict[str, Any]:
    # Importing it reads the environment, which is set only once the sandbox exists.
    import prefect

    @prefect.task(persist_result=True)
    def increment(number: int) -> int:
        return number + 1

    @prefect.flow
    def chain(number: int, steps: int) -> int:
        for _ in range(steps):
            number = increment(number)
        return number

    @prefect.flow
    def fan_out(width: int) -> int:
        return sum(increment.map(range(width)).result())

    return {"chain": chain, "fan_out": fan_out}


def _call(flow: str, *arguments: int) -> int:
    return int(_flows()[flow](*arguments))


class Prefect:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        port = free_port()
        os.environ.update(_QUIET, PREFECT_HOME=str(box.folder), PREFECT_API_URL=f"http://{HOST}:{port}/api")
        serving = ("server", "start", "--host", HOST, "--port", port, "--analytics-off", "--no-ui")
        box.start("store", sys.executable, "-m", "prefect", *serving)
        self._pool = box.cleanup.enter_context(multiprocessing.get_context("spawn").Pool(2, _flows))
        box.wait_until(lambda: is_listening(port))

    def chains(self, runs: int, steps: int) -> list[int]:
        return self._pool.starmap(_call, [("chain", start, steps) for start in range(runs)], chunksize=1)

    def fan_out(self, width: int) -> int:
        return self._pool.apply(_call, ("fan_out", width))


if __name__ == "__main__":
    compete(Prefect, "prefect")
