"""Our hot path on a stock worker, with no engine: one script claims, and one stores and sends what is next.

It checks nothing, cannot be inspected and recovers from nothing, so it is a yardstick and not a peer.
"""

import functools
import os
import uuid
from typing import Any, Final

import redis
from celery import Celery

from benchmarks.contenders import stock_celery
from benchmarks.sandbox import Sandbox
from benchmarks.workloads import Sizes, compete
from workfile_celery.store.messages import envelope

QUEUE: Final = "celery"
_CLAIM: Final = """
local run, step, nonce = unpack(ARGV)
local won = redis.call('HSETNX', run, step, nonce)
if won == 1 then
  redis.call('XADD', run .. ':journal', '*', 'claim', step)
  redis.call('ZADD', 'leases', redis.call('TIME')[1], run .. step)
end
return won
"""
_STORE: Final = """
local run, step, result, branches, message = unpack(ARGV)
redis.call('XADD', run .. ':journal', '*', 'result', result)
redis.call('ZREM', 'leases', run .. step)
if message then
  redis.call('LPUSH', 'celery', message)
else
  local total = redis.call('HINCRBY', run, 'total', result)
  if redis.call('HINCRBY', run, 'ended', 1) == tonumber(branches) then
    redis.call('LPUSH', run .. ':end', total)
  end
end
"""

app = Celery("ceiling")
app.conf.update(broker_transport_options={"ack_emulation": False}, task_ignore_result=True)


@functools.cache
def _scripts() -> tuple[Any, Any]:
    client = redis.Redis.from_url(os.environ["CELERY_BROKER_URL"])
    return client.register_script(_CLAIM), client.register_script(_STORE)


def _message(run: str, number: int, left: int, branches: int) -> bytes:
    keywords = {"run": run, "number": number, "left": left, "branches": branches}
    return envelope("increment", uuid.uuid4().hex, QUEUE, keywords, "")


@app.task(name="increment")
def increment(run: str, number: int, left: int, branches: int) -> None:
    claim, store = _scripts()
    if claim(args=[run, number, uuid.uuid4().hex]):
        following = [_message(run, number + 1, left - 1, branches)] if left > 1 else []
        store(args=[run, number, number + 1, branches, *following])


class Ceiling:
    def __init__(self, box: Sandbox, sizes: Sizes) -> None:
        url = stock_celery.start(box, "benchmarks.contenders.ceiling", keeps_results=False)
        self._redis: Any = redis.Redis.from_url(url, socket_timeout=None)

    def chains(self, runs: int, steps: int) -> list[int]:
        ids = [uuid.uuid4().hex for _ in range(runs)]
        for start, run in enumerate(ids):
            self._redis.lpush(QUEUE, _message(run, start, steps, 1))
        return list(map(self._result, ids))

    def fan_out(self, width: int) -> int:
        run = uuid.uuid4().hex
        self._redis.lpush(QUEUE, *(_message(run, number, 1, width) for number in range(width)))
        return self._result(run)

    def _result(self, run: str) -> int:
        return int(self._redis.brpop(f"{run}:end")[1])


if __name__ == "__main__":
    compete(Ceiling, "celery")
