"""Our hot path on a stock worker, with no engine: one script stores a result and claims what is next.

It checks nothing, cannot be inspected and recovers from nothing, so it is a yardstick and not a peer.
"""

import functools
import json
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
_CLAIMING: Final = """
local function claim(run, step, nonce)
  if redis.call('HSETNX', run, step, nonce) == 0 then return false end
  redis.call('XADD', run .. ':journal', '*', 'claim', step)
  redis.call('ZADD', 'leases', redis.call('TIME')[1], run .. step)
  return true
end
"""
_CLAIM: Final = _CLAIMING + "return claim(unpack(ARGV))"
_STORE: Final = (
    _CLAIMING
    + """
local run, step, nonce, result, branches, following = unpack(ARGV)
redis.call('XADD', run .. ':journal', '*', 'result', result)
redis.call('ZREM', 'leases', run .. step)
if not following then
  local total = redis.call('HINCRBY', run, 'total', result)
  if redis.call('HINCRBY', run, 'ended', 1) == tonumber(branches) then
    redis.call('LPUSH', run .. ':end', total)
  end
  local message = redis.call('RPOP', 'celery')
  following = message and string.match(cjson.decode(message).body, '%b{}')
end
local keywords = following and cjson.decode(following)
return following and claim(keywords.run, keywords.number, nonce) and following
"""
)

app = Celery("ceiling")
# A message that the main process had fetched ahead would wait until every other had been handed off.
app.conf.update(
    broker_transport_options={"ack_emulation": False}, task_ignore_result=True, worker_disable_prefetch=True
)
_handed: list[dict[str, Any]] = []


@functools.cache
def _scripts() -> tuple[Any, Any]:
    client = redis.Redis.from_url(os.environ["CELERY_BROKER_URL"])
    return client.register_script(_CLAIM), client.register_script(_STORE)


def _keywords(run: str, number: int, left: int, branches: int) -> dict[str, Any]:
    return {"run": run, "number": number, "left": left, "branches": branches}


def _message(run: str, number: int, left: int, branches: int) -> bytes:
    return envelope("job", uuid.uuid4().hex, QUEUE, _keywords(run, number, left, branches), "")


@app.task(name="job")
def job(**keywords: Any) -> None:
    if _scripts()[0](args=[keywords["run"], keywords["number"], uuid.uuid4().hex]):
        _handed.append(keywords)
    while _handed:
        id = uuid.uuid4().hex
        increment.__trace__(id, (), _handed.pop(), {"id": id})


@app.task(name="increment")
def increment(run: str, number: int, left: int, branches: int) -> None:
    following = [json.dumps(_keywords(run, number + 1, left - 1, branches))] if left > 1 else []
    if handed := _scripts()[1](args=[run, number, uuid.uuid4().hex, number + 1, branches, *following]):
        _handed.append(json.loads(handed))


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
