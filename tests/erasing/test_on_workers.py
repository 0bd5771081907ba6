"""Erasing and rotating on a fleet of real processes, through the command line, the API and the clients."""

import asyncio
import itertools
import json
import threading
from pathlib import Path

import pytest

from tests.connectors import postgres
from tests.erasing.support import BOTH, NEW, dump_of_archive, dump_of_files
from tests.support.archiving import Archiving
from tests.support.deployment import Deployment, Started
from tests.support.redis_server import RedisServer
from tests.support.replication import Cluster
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.triggers.support import HOLD, TriggerDeployment
from workfile_celery import AsyncClient, Client, WorkfileError
from workfile_celery.client import retries
from workfile_celery.runtime import views
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.store import erasing

pytestmark = pytest.mark.slow

ORDER = """
on: {event.received: {name: ordered, schema: Order}, queue_by: "{{ event.customer }}"}
schemas:
  Order:
    properties: {customer: {type: string}, order: {type: string}, letter: {type: string}}
    required: [customer, order, letter]
  Shipped: {properties: {order: {type: string}}, required: [order]}
steps:
  - tell:
      notify.send:
        channel: in_app
        recipient: {external_user_id: "{{ event.customer }}"}
        text_body: "Thank you for {{ event.order }}"
  - say: {event.emit: {name: thanked, payload: {for: "{{ event.order }}"}}}
  - shipped:
      wf.wait_for: {event.received: {name: shipped, schema: Shipped}}
      match: {order: "{{ event.order }}"}
  - bill: {wf.call: ./bill.yaml, with: {text: "Bill: {{ event.letter }}"}}
  - no: {wf.fail: shop.no, message: "Not for {{ event.customer }}"}
"""
BILL = """
inputs: {text: {type: string, required: true}}
steps: [{copy: {bank.echo: {value: '{{ inputs.text }}!'}}}]
"""


class Shop(Archiving, TriggerDeployment):
    def __init__(self, root, redis_url, archive_url):
        blobs = {"WORKFILE_BLOB_URL": str(root / "blobs"), "WORKFILE_BLOB_THRESHOLD": "2000"}
        super().__init__(root, redis_url, archive_url, env=blobs, lease_ms=15_000)

    def order(self, who, n):
        """Everything of theirs has their name in it. Returns once the run and its retry have failed."""
        order = f"{who}-order-{n}"
        letter = " ".join(f"{who}-wrote-{n}-{word}" for word in range(400))
        self.emit(
            "ordered", {"customer": f"{who}-id", "order": order, "letter": letter}, id=f"{who}-event-{n}"
        )
        self.emit("shipped", {"order": order, "to": f"{who}-street"})

        def failed():
            return [r for r in self.summaries("order") if r.labels["order"] == order and r.status == "failed"]

        [run] = wait_until(failed, 60)
        retries.retry(self.session, run.id, RetryRequest(), force=True)
        wait_until(lambda: len(failed()) == 2 and not self.unfinished(), 60)
        # It does not fit the schema, and becomes a dead letter.
        self.emit("ordered", {"customer": f"{who}-id", "letter": f"Again: {letter}"})

    def unfinished(self):
        return [run for run in views.list_runs(self.store, None, None) if run.status not in views.ENDED]

    def dumps(self):
        return {
            "redis": self.stored_bytes(),
            "archive": dump_of_archive(self.archive_url),
            "blobs": dump_of_files((self.root / "blobs").rglob("*")),
        }


@pytest.fixture(params=["sqlite", "postgresql"])
def archive_url(request):
    if request.param == "sqlite":
        yield None
    else:
        with postgres.running_postgres() as port:
            yield postgres.url_of(port).replace("postgresql:", "postgresql+psycopg:")


def test_after_erasing_a_customer_no_store_holds_any_of_their_data(tmp_path, archive_url):
    with RedisServer(aof=True) as redis, Shop(tmp_path, redis.url, archive_url) as shop:
        shop.write(BILL, "bill")
        shop.deploy(ORDER, "order")
        shop.deploy("on: {workflow.changed: {status: [failed]}}\nsteps: []", "alert")
        shop.start_worker(pool="threads")
        shop.order("zelda", 1), shop.order("yusuf", 1)
        assert shop.move()
        shop.order("zelda", 2)
        wait_until(lambda: shop.dispositions("order").count("rejected") == 3)
        others = [run for run in shop.summaries("order") if run.labels["customer"] == "yusuf-id"]
        assert [name for name, dump in shop.dumps().items() if "zelda" in dump] == [
            "redis",
            "archive",
            "blobs",
        ]

        preview = shop.cli("erase", "--label", "customer=zelda-id")
        assert "Nothing was changed. With --yes this would erase" in preview.stderr
        erased = shop.json("erase", "--label", "customer=zelda-id", "--yes")

        assert (erased["dead_letters"], erased["left"], erased["events_left"], erased["blobs_left"]) == (
            2,
            [],
            0,
            0,
        )
        for name, dump in shop.dumps().items():
            assert "zelda" not in dump, f"{name}: {dump[dump.find('zelda') - 300 :][:600]}"
            assert "yusuf" in dump
        assert "zelda" not in dump_of_files(tmp_path.glob("archive.sqlite*"))
        assert all(shop.run(run.id).ended().payload["letter"].startswith("yusuf-wrote") for run in others)
        assert "label customer" in shop.cli("erasures").stdout

        folder = Path(redis.client().config_get("dir")["dir"])
        assert "zelda" in dump_of_files(folder.rglob("*.aof"))
        erasing.rewrite_append_only_file(shop.store)
        wait_until(lambda: "zelda" not in dump_of_files(folder.rglob("*.aof")))


def test_the_api_and_both_clients_erase(tmp_path, redis_server, monkeypatch):
    with Archiving(tmp_path, redis_server.url) as shop, Server(shop) as server:
        text = "inputs: {customer: {type: int}}\nsteps: []"
        runs = [shop.launch(text, "flow", inputs={"customer": n}).id for n in range(5)]
        shop.move()
        api, asked = server.api(name="privacy"), {"labels": {"customer": 0}}
        assert server.api("operator").post("/bulk/erase", json=asked).status_code == 403
        assert api.post("/bulk/erase", json=asked).json()["applied"] is False
        assert api.get(f"/runs/{runs[0]}").status_code == 200
        assert [
            run["id"] for run in api.post("/bulk/erase", json=asked | {"apply": True}).json()["runs"]
        ] == runs[:1]
        assert api.post("/bulk/erase", json={"run": runs[1], "apply": True}).json()["applied"]
        assert api.post("/bulk/erase", json={"apply": True}).status_code == 422
        assert api.get(f"/runs/{runs[0]}").status_code == 404
        assert all(
            "privacy" in record["by"] for record in server.api("viewer").get("/erasures").json()["items"]
        )

        monkeypatch.chdir(tmp_path)
        for name in [name for name in shop.env if name.startswith("WORKFILE_")]:
            monkeypatch.setenv(name, shop.env[name])

        async def erase():
            async with AsyncClient() as client:
                return await client.erase(runs[3], apply=True)

        with Client() as client:
            assert [run.id for run in client.erase(labels={"customer": 2}, apply=True).runs] == [runs[2]]
            assert [run.id for run in asyncio.run(erase()).runs] == [runs[3]]
            assert [run.id for run in client.runs().items] == [runs[4]]
            assert [record.runs for record in client.erasures()] == [1] * 4
            with pytest.raises(WorkfileError, match="no run"):
                client.erase(runs[3])


def test_both_commands_reach_every_key_on_a_cluster(tmp_path):
    with Cluster() as cluster, TriggerDeployment(tmp_path, cluster.url) as shop:
        shop.launch("inputs: {pin: {type: string, sensitive: true}}\n" + HOLD, inputs={"pin": "1234"})
        shop.emit("seen", {"customer": "zelda-id"})
        assert shop.json("erase", "--search", "zelda-id", "--yes")["events"] == 1
        assert shop.json("rekey", env=BOTH)["rewritten"].keys() == {"runs"}


PAYS = """
on: {desk.card: null, queue_by: "{{ card.number }}"}
schemas:
  Cleared: {properties: {number: {type: string, sensitive: true}, n: {type: integer}}, required: [number, n]}
steps:
  - large: {bank.echo: {value: "{{ card.number }}PADDING"}}
  - cleared:
      wf.wait_for: {event.received: {name: cleared, schema: Cleared}}
      match: {number: "{{ card.number }}", n: "{{ card.n }}"}
  - pay: {bank.pay: {what: "n {{ card.n }}"}}
  - check: {wf.fail: lost, when: "{{ large != card.number + 'PADDING' }}"}
""".replace("PADDING", "x" * 3000)


def test_the_key_is_replaced_one_process_at_a_time_under_load(tmp_path, redis_server):
    blobs = {"WORKFILE_BLOB_URL": str(tmp_path / "blobs"), "WORKFILE_BLOB_THRESHOLD": "2000"}
    with (
        TriggerDeployment(tmp_path, redis_server.url, 15_000, env=blobs) as shop,
        Server(shop, env=BOTH) as server,
    ):
        shop.deploy(PAYS)
        shop.start_beat(BOTH)
        old, api, stop, sent = shop.start_worker(pool="threads"), server.api(), threading.Event(), []

        def clear(n):
            body = {"name": "cleared", "payload": {"number": f"card-{n % 3}", "n": n}}
            api.post("/events", json=body).raise_for_status()

        def send(n):
            body = {"payload": {"number": f"card-{n % 3}", "n": n}}
            api.post("/workflows/flow/events", json=body).raise_for_status()
            sent.append(n)

        def load():
            """Each run waits until five more have come, so some are always in flight."""
            for n in itertools.takewhile(lambda _: not stop.wait(0.15), itertools.count()):
                send(n)
                if n >= 5:
                    clear(n - 5)

        def goes_on():
            paid = len(shop.run(None).ledger())
            wait_until(lambda: len(shop.run(None).ledger()) >= paid + 4, 60)

        sender = threading.Thread(target=load)
        sender.start()
        try:
            goes_on()
            both = shop.start_worker(pool="threads", env=BOTH)
            goes_on()
            old.terminate()
            assert shop.cli("rekey", "--check", env=BOTH).returncode == 1
            done = shop.cli("rekey", "--json", env=BOTH)
            assert done.returncode == 0, done.stderr
            assert "Nothing needs WORKFILE_EARLIER_SECRET_KEY" in done.stderr
            assert {"events", "blobs"} <= json.loads(done.stdout)["rewritten"].keys()
            last = shop.start_worker(pool="threads", env={"WORKFILE_SECRET_KEY": NEW})
            both.terminate()
            goes_on()
        finally:
            stop.set()
            sender.join()
        for n in sent[-5:]:
            clear(n)
        assert set(shop.until_ended(len(sent))) == {"succeeded"}
        paid = [int(line.split()[1]) for line in shop.run(None).ledger()]
        assert sorted(paid, key=lambda n: n % 3) == sorted(sent, key=lambda n: n % 3)
        assert not any("SECRET_KEY" in worker.log() for worker in (old, both, last))
        assert shop.json("rekey", "--check", env={"WORKFILE_SECRET_KEY": NEW})["unreadable"] == {}


CARDS = """
from pathlib import Path
from time import sleep
from typing import Annotated, TypedDict

from workfile_celery.sdk import SENSITIVE, Connector, Context

cards = Connector("cards", version="1.0.0")


class Card(TypedDict):
    number: Annotated[str, SENSITIVE]


@cards.action()
def issue(ctx: Context) -> Card:
    Path(f"issued-{ctx.run_id}").touch(exist_ok=False)
    while not Path("gate").exists():
        sleep(0.01)
    return {"number": "4111"}
"""


def test_a_worker_that_was_not_restarted_keeps_its_result_and_begins_no_other_write(tmp_path, redis_server):
    (tmp_path / "cards.py").write_text(CARDS)
    text = "steps: [{card: {cards.issue: {}}}]"
    with Deployment(tmp_path, redis_server.url, lease_ms=5_000, connectors=["cards.py"]) as shop:
        forgotten = shop.start_worker(pool="threads")
        shop.start_beat(BOTH)
        begun = shop.launch(text, "flow")
        wait_until((tmp_path / f"issued-{begun.id}").exists)
        assert shop.cli("rekey", env=BOTH).returncode == 0
        (tmp_path / "gate").touch()
        wait_until(lambda: "attempt_succeeded" in str(begun.history()), 15)
        later = Started(shop, shop.json("run", "flow.yaml", "--detach", env=BOTH)["id"], "flow")
        wait_until(lambda: f"Run {later.id} is left for another worker" in forgotten.log())
        assert not (tmp_path / f"issued-{later.id}").exists()
        forgotten.terminate()
        shop.start_worker(pool="threads", env=BOTH)
        assert [run.until("succeeded", "held").status for run in (begun, later)] == ["succeeded"] * 2
