"""What the first release stored must open and finish in every later one. Never record this fixture again."""

import shutil
from pathlib import Path

import pytest

from tests.compatibility.dumps import NAMESPACE, restore
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

FIXTURE = Path(__file__).parent / "format_1"


@pytest.mark.slow
def test_waiting_held_queued_and_ended_runs_an_open_batch_and_a_poll_cursor_go_on(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("workflows"))
    (tmp_path / "parcels").write_text("old\nnew\n")
    with RedisServer() as redis, Fleet(tmp_path, redis.url, NAMESPACE) as fleet:
        restore(redis.client(), FIXTURE / "redis.jsonl")
        stored = {(run["workflow"], run["status"]): run for run in fleet.json("runs")}
        assert stored["polled", "succeeded"]["outputs"] == {"parcel": "old"}
        fleet.start_worker()
        fleet.start_beat()

        assert fleet.json("trigger", "queued", "--payload", "{}", "--id", "1")["disposition"] == "duplicate"
        fleet.cli("cancel", stored["queued", "waiting"]["id"]).check_returncode()
        for number, run in zip((3, 2), fleet.json("runs", "--workflow", "queued"), strict=False):
            fleet.cli("emit", "ticket.closed", "--payload", f'{{"id": {number}}}', "--run", run["id"])
        fleet.cli("resolve", stored["doubting", "held"]["id"], "ask", "--value", '"yes"').check_returncode()
        fleet.cli("trigger", "batched", "--payload", "3").check_returncode()

        def all_ended():
            runs = fleet.json("runs")
            return len(runs) == 9 and all(run["ended_at"] for run in runs) and runs

        runs = wait_until(all_ended)
        assert sorted(run["status"] for run in runs) == ["cancelled"] + ["succeeded"] * 8
        ledger = (tmp_path / "ledger").read_text().splitlines()
        assert [line for line in ledger if "open" in line] == ["undo open 1", "open 2", "open 3"]
        others = sorted(line for line in ledger if "open" not in line)
        assert others == ["awake", "batch [1,9007199254740993,3]", "parcel new", "pin 4711 yes"]
        assert [fleet.cli("replay", run["id"]).returncode for run in stored.values()] == [0] * len(stored)
