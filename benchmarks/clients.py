"""What the clients cost their caller: python -m benchmarks.clients [WAITS]"""

import asyncio
import json
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.redis_server import RedisServer
from workfile_celery import AsyncClient, Client

_WAITS = "steps: [{w: {wf.wait_for: {event.received: {name: nudge}}}}]"
_STARTS = 200
_IDLE_S = 3


def start_us(start_all: Callable[[], object]) -> int:
    began = time.process_time()
    start_all()
    return round((time.process_time() - began) / _STARTS * 1e6)


def peak_kb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


async def waiting(client: AsyncClient, server: RedisServer, count: int) -> dict[str, float]:
    admin = server.client()
    runs = [await client.start("waits") for _ in range(count)]
    before_kb = peak_kb()
    results = asyncio.gather(*(run.result() for run in runs), return_exceptions=True)
    while len(admin.pubsub_channels()) < count:
        await asyncio.sleep(0.5)
    began = time.process_time()
    await asyncio.sleep(_IDLE_S)
    figures = {
        "idle_cpu_percent": round((time.process_time() - began) / _IDLE_S * 100, 1),
        "kb_each": round((peak_kb() - before_kb) / count, 1),
        "connections": len(admin.client_list()) - 1,
        "threads": threading.active_count(),
    }
    await asyncio.gather(*(run.cancel() for run in runs))
    assert [getattr(failure, "run_id", None) for failure in await results] == [run.id for run in runs]
    return figures


def main(waits: int) -> None:
    with RedisServer() as server, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("waits.yaml").write_text(_WAITS)
        os.environ["WORKFILE_SECRET_KEY"] = "a made-up key for this benchmark only"
        client, async_client = Client(server.url), AsyncClient(server.url)
        client.deploy("waits.yaml")
        client.start("waits")
        asyncio.run(async_client.start("waits"))

        async def on_one_loop() -> None:
            for _ in range(_STARTS):
                await async_client.start("waits")

        starts = {
            "blocking": start_us(lambda: [client.start("waits") for _ in range(_STARTS)]),
            "one_loop": start_us(lambda: asyncio.run(on_one_loop())),
            "loop_each": start_us(lambda: [asyncio.run(async_client.start("waits")) for _ in range(_STARTS)]),
        }
        print(
            json.dumps({"start_cpu_us": starts, "waits": asyncio.run(waiting(async_client, server, waits))})
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
