"""Record the fixture of a new stored format: python -m tests.compatibility.record FOLDER

A released format's fixture is never recorded again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.compatibility.dumps import NAMESPACE, dump
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


def record(fixture, root):
    shutil.copytree(fixture, root, dirs_exist_ok=True)
    (root / "parcels").write_text("old\n")
    with RedisServer() as redis, Fleet(root, redis.url, NAMESPACE, env={"LOGNAME": "operator"}) as fleet:
        fleet.prints_logs = False
        processes = [fleet.start_worker(), fleet.start_beat()]
        fleet.cli("deploy", "workflows").check_returncode()
        for number in (1, 2, 3):
            fleet.cli(
                "trigger", "queued", "--payload", f'{{"id": {number}}}', "--id", number
            ).check_returncode()
        for reading in ("1", "9007199254740993"):
            fleet.cli("trigger", "batched", "--payload", reading).check_returncode()
        fleet.cli("emit", "ticket.closed", "--payload", '{"id": 0}').check_returncode()
        assert fleet.cli("run", "held", "-i", "pin=4711").returncode == 3
        expected = ["held", "held", "queued", "queued", "succeeded", "waiting"]
        wait_until(lambda: sorted(run["status"] for run in fleet.json("runs")) == expected)
        for process in processes:
            process.terminate()
        fleet.cli("run", "machine", "--detach").check_returncode()
        dump(redis.client(), fixture / "redis.jsonl")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]), Path(folder))
