"""Plays a worker or a beat: `stand_in.py NAME BEHAVIOUR`. It reports through Redis and its log."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import redis

name, behaviour = sys.argv[1:]
if behaviour == "broken" and not Path("mended").exists():
    sys.exit("cannot import shop.py")
store = redis.Redis.from_url(os.environ["WORKFILE_REDIS_URL"])


def finish(*_):
    time.sleep(0.2)  # an attempt in flight
    store.set(f"{name}:finished", 1)
    sys.exit(0)


pool_pid = os.fork()
if pool_pid == 0:
    time.sleep(120)
    os._exit(0)
graceful = {"draining": finish, "stubborn": signal.SIG_IGN}
signal.signal(signal.SIGTERM, graceful.get(behaviour, signal.SIG_DFL))
if behaviour == "noisy":
    sys.stdout.write(("x" * 99 + "\n") * 50_000 + "the last line\n")
report = {"pid": os.getpid(), "pool_pid": pool_pid, "cwd": str(Path.cwd()), "environ": dict(os.environ)}
store.rpush(f"{name}:starts", json.dumps(report))
time.sleep(120)
