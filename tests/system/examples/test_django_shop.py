"""examples/django_shop on PostgreSQL, with Django's server, Celery's worker and the workflows' own."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import psycopg
import pytest

from tests.connectors.postgres import PostgresServer, url_of
from tests.support.fleet import Process, live_processes
from tests.support.paths import CHECKOUT
from tests.support.redis_server import free_port
from tests.support.waiting import wait_until
from tests.system.examples.conftest import Example

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


class Shop(Example):
    def __init__(self, folder, redis, namespace, postgres):
        ignored = shutil.ignore_patterns(".workfile", "db.sqlite3", "mail")
        root = shutil.copytree(CHECKOUT / "examples/django_shop", folder / "shop", ignore=ignored)
        self.postgres, self.web_port, self.links_port = postgres, free_port(), free_port()
        env = {"PGHOST": "127.0.0.1", "PGPORT": postgres.port, "PGUSER": "test", "PGDATABASE": "postgres"}
        env["SHOP_REDIS_URL"] = f"redis://127.0.0.1:{redis.port}/1"
        env["WORKFILE_PUBLIC_URL"] = f"http://127.0.0.1:{self.links_port}"
        super().__init__(root, redis.url, namespace, "10s", env)

    def python(self, *arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.root, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_python(self, *arguments):
        log = self.root / f"{len(self.processes)}.log"
        self.processes.append(Process([sys.executable, *arguments], self.root, self.env, log))
        return self.processes[-1]

    def start_web(self):
        web = self.start_python("manage.py", "runserver", "--noreload", f"127.0.0.1:{self.web_port}")
        wait_until(lambda: answers(f"http://127.0.0.1:{self.web_port}/"), 60, "Django's server")
        return web

    def request(self, method, path, **form):
        return httpx.request(method, f"http://127.0.0.1:{self.web_port}{path}", data=form, timeout=60)

    def order(self, quantity):
        return self.request("POST", "/orders/", email="ada@example.com", product="mug", quantity=quantity)

    def reaches(self, order, status):
        wait_until(lambda: self.request("GET", f"/orders/{order}/").json()["status"] == status, 90, status)
        return self.request("GET", f"/orders/{order}/").json()

    def mail(self, pattern):
        def found():
            return re.search(pattern, "".join(file.read_text() for file in self.root.glob("mail/*")))

        return wait_until(found, 90, f"a mail with {pattern}")

    def sql(self, statement):
        with psycopg.connect(url_of(self.postgres.port)) as connection:
            return connection.execute(statement).fetchall()


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=30)


def members(*processes):
    groups = {process.pid for process in processes}
    return {pid for pid, group in live_processes().items() if group in groups}


@pytest.fixture
def shop(tmp_path, redis, namespace):
    with PostgresServer() as postgres, Shop(tmp_path, redis, namespace, postgres) as shop:
        yield shop


def test_orders_are_paid_and_refunded_across_a_restart_of_postgres(shop):
    shop.python("manage.py", "migrate")
    shop.ok("deploy", "workflows")
    workers = (
        shop.start("worker", "--beat", "--concurrency", 2),
        shop.start_python("-m", "celery", "-A", "config", "worker", "-c", "1", "--without-mingle"),
    )
    shop.start("serve", "--port", shop.links_port)
    shop.start_web()

    assert shop.order(101).status_code == 409
    first = shop.order(3).json()["id"]
    paid = shop.reaches(first, "paid")
    assert paid["balance"] == "59.70"
    shop.mail(r"You paid 59\.70 for 3 x mug")
    [run] = shop.ended("order", 1)
    assert (run["id"], run["outputs"]) == (paid["run"], {"total": "59.70"})

    assert shop.request("POST", f"/orders/{first}/refund/").status_code == 202
    link = shop.mail(r"Approve: (\S+)")[1]
    assert "Refund 59.70?" in wait_until(lambda: answers(link), 60, "workfile serve").text
    assert shop.reaches(first, "disputed")["balance"] == "59.70"

    # Every worker now holds a connection, and the approved refund meets a database that is down.
    before = members(*workers)
    shop.postgres.stop()
    assert httpx.post(link, timeout=60).status_code == 200
    [refund] = shop.json("runs", "--workflow", "refund")
    wait_until(lambda: "OperationalError" in shop.cli("history", refund["id"]).stdout, 90, "a failed attempt")
    shop.postgres.start()
    assert shop.reaches(first, "refunded")["balance"] == "0.00"
    assert httpx.post(link, timeout=60).status_code in (200, 410)

    shop.postgres.restart()
    second = shop.order(7).json()["id"]
    assert shop.reaches(second, "paid")["balance"] == "139.30"
    shop.mail(r"You paid 139\.30 for 7 x mug")
    ended = shop.ended("order", 2) + shop.ended("refund", 1)
    assert [run["status"] for run in ended] == ["succeeded"] * 3
    assert members(*workers) == before
    amounts = shop.sql("SELECT amount::text FROM shop_payment ORDER BY id")
    assert amounts == [("59.70",), ("-59.70",), ("139.30",)]
    assert shop.sql("SELECT count(*) FROM workfile_outbox") == [(0,)]


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_a_worker_sweeps_up_after_a_web_process_that_redis_never_heard_from(shop, redis, pool):
    shop.python("manage.py", "migrate")
    shop.ok("deploy", "workflows")
    web = shop.start_web()
    redis.stop()
    order = shop.order(2).json()["id"]
    web.kill()
    assert "  new  start order" in shop.python("manage.py", "workfile_outbox")

    redis.start()
    shop.start_worker(pool=pool)
    wait_until(lambda: shop.sql("SELECT status FROM shop_order") == [("paid",)], 90, "the order to be paid")
    runs = [(order, run["id"]) for run in shop.json("runs")]
    assert shop.sql("SELECT id::text, run_id FROM shop_order") == runs
    wait_until(lambda: shop.sql("SELECT count(*) FROM workfile_outbox") == [(0,)])


def test_the_shops_own_tests_pass_and_start_nothing(shop, redis):
    assert re.search(r"\b8 passed", shop.python("-m", "pytest", "-q"))
    shop.python("-m", "workfile_celery", "test", "--fail-unreached")
    assert redis.client().info("keyspace") == {}
    assert not (shop.root / ".workfile").exists()
