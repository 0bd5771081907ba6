"""How long erasing and rekeying take, and block Redis: python -m benchmarks.erasing [RUNS]"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.report import Figure
from tests.support.redis_server import RedisServer
from workfile_celery.client import deployments, erasing, events, rekeying, runs
from workfile_celery.client.selection import Selector
from workfile_celery.client.session import Session
from workfile_celery.project import load_project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime.starting import Request

_OLD, _NEW = "o" * 32, "n" * 32
_INPUTS = "inputs: {customer: {type: string}, card: {type: string, sensitive: true}}\n"
_STEPS = {"ends": "steps: []", "waits": "steps: [{rest: {wf.wait: {for: 30d}}}]"}


def figures(count: int) -> Iterator[Figure]:
    """Among `count` each of ended runs, waiting runs and events. A customer has ten of the first and last."""
    with RedisServer() as server, tempfile.TemporaryDirectory() as folder:
        root, redis = Path(folder), server.client()
        (root / "workfile.toml").touch()
        for name, steps in _STEPS.items():
            (root / f"{name}.yaml").write_text(_INPUTS + steps)
        settings, project = Settings(server.url, secret_key=_OLD), load_project(root)

        def timed(name: str, work: Callable[[], object]) -> Iterator[Figure]:
            redis.slowlog_reset()
            began = time.perf_counter()
            work()
            yield Figure(name, time.perf_counter() - began, "s")
            longest_us = max((entry["duration"] for entry in redis.slowlog_get(10_000)), default=0)
            yield Figure("  its longest call to Redis", longest_us / 1000, "ms", at_most=50)

        redis.config_set("slowlog-log-slower-than", 200)
        redis.config_set("slowlog-max-len", 10_000)
        with Session(settings, project) as session:
            deployments.deploy(session, deployments.plans_to_deploy(session, [root]))
            for number in range(count):
                customer = {"customer": f"customer-{number // 10}"}
                runs.start_deployed(session, "ends", Request(customer | {"card": "4111"}))
                runs.start_deployed(session, "waits", Request({"card": "4111"}))
                events.emit(session, "seen", customer)
            one, rest = Selector(labels=("customer=customer-0",)), Selector("ends")
            yield from timed(
                f"Erase one customer among {count:,} runs and events",
                lambda: erasing.erase(session, one, apply=True),
            )
            yield from timed("Erase the other ended runs", lambda: erasing.erase(session, rest, apply=True))
        with Session(replace(settings, secret_key=_NEW, earlier_secret_keys=(_OLD,)), project) as session:
            yield from timed(f"Rekey {count:,} waiting runs", lambda: rekeying.rekey(session))


if __name__ == "__main__":
    for figure in figures(int(sys.argv[1]) if sys.argv[1:] else 20_000):
        print(figure, flush=True)
