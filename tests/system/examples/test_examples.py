"""Each project under examples/, by the commands that its README gives."""

import json
import os
import sys
from email import message_from_bytes

import pytest
from aiosmtpd.controller import Controller

from tests.connectors.server import Send
from tests.support.fleet import Process
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def bodies(server, path=None):
    return [json.loads(request.body) for request in server.requests if path in (None, request.target)]


def test_orders_are_approved_shipped_and_refunded(example, service, slack):
    def shop(request):
        refused = request.target == "/shipments" and json.loads(request.body)["items"] == ["unicorn"]
        return (
            Send(409, {"error": "Out of stock."})
            if refused
            else Send(201, {"id": f"{request.target[1:3]}_1"})
        )

    service.replies(shop)
    urls = {"PAYMENTS_URL": service.url, "WAREHOUSE_URL": service.url, "SLACK_WEBHOOK_URL": slack.url}
    project = example("webhook_orders", STOREFRONT_SECRET="whsec_c2VjcmV0", PAYMENTS_TOKEN="t0ken", **urls)
    project.ok("deploy", "fulfil.yaml")
    project.ok("trigger", "fulfil", "--payload", "@order.json")
    others = [
        {"id": "A-2", "customer": "cus_2", "total": 70000, "items": ["yacht"]},
        {"id": "A-3", "customer": "cus_3", "total": 900, "items": ["unicorn"]},
    ]
    lines = "\n".join(json.dumps({"body": order, "headers": {}, "query": {}}) for order in others)
    assert project.cli("trigger", "fulfil", "--jsonl", "-", input=lines).returncode == 0
    wait_until(lambda: len(slack.requests) == 2 and bodies(service, "/refunds"))
    assert bodies(service, "/charges") == [{"customer": "cus_3", "amount": 900}]

    project.ok("emit", "order.reviewed", "--payload", '{"order": "A-1001", "approved": true}')
    project.ok("emit", "order.reviewed", "--payload", '{"order": "A-2", "approved": false}')
    approved, declined, refunded = project.ended("fulfil", 3)
    assert (approved["outputs"], declined["outputs"]) == ({"shipment": "sh_1"}, {"shipment": None})
    assert (refunded["status"], refunded["error"]["code"]) == ("failed", "http.409")
    assert [charge["customer"] for charge in bodies(service, "/charges")] == ["cus_3", "cus_42"]
    assert bodies(service, "/refunds") == [{"charge": "ch_1"}]


def test_the_sync_saves_the_good_pages_and_reports_the_bad_one(example, service, slack):
    def page(request):
        number = int(request.query["page"])
        customers = [{"id": number * 10 + n, "email": f"{n}@example.com", "plan": "pro"} for n in (1, 2)]
        if number == 2:
            del customers[1]["email"]
        return Send(200, {"customers": customers, "has_more": number < 3})

    service.replies(Send(429, headers={"Retry-After": "1"}), page)
    project = example("nightly_sync", CRM_URL=service.url, SLACK_WEBHOOK_URL=slack.url)
    project.ok("deploy", "sync_customers.yaml")
    run = project.json("run", "sync_customers.yaml")
    assert run["outputs"] == {"pages": 3, "failed_pages": [2]}
    assert project.sql("SELECT id FROM customers ORDER BY id") == [(11,), (12,), (31,), (32,)]
    (message,) = bodies(slack)
    assert "1 of 3 pages" in message["text"]
    assert "- page 2" in message["text"]


def test_the_sync_downloads_loads_and_uploads_a_file(example, service, slack, tmp_path):
    """SYNC_MEGABYTES=100 runs it at its full size."""
    count = int(float(os.environ.get("SYNC_MEGABYTES", "0.5")) * 10_000)
    rows = (b"%d,%d,2026-01-31,19.90," % (n, n % 2) for n in range(count))
    dump = b"id,customer,placed,total,note\n" + b"".join(row.ljust(99, b"n") + b"\n" for row in rows)
    service.replies(Send(200, dump[:999], missing_bytes=1), Send(200, dump), Send(201))
    urls = {"CRM_URL": service.url, "SLACK_WEBHOOK_URL": slack.url}
    project = example("nightly_sync", WORKFILE_BLOB_URL=str(tmp_path / "blobs"), **urls)
    run = project.json("run", "sync_orders.yaml", timeout=600)
    assert (run["outputs"]["orders"], run["outputs"]["bytes"]) == (count, len(dump))
    assert project.sql("SELECT count(*), min(placed) FROM orders") == [(count, "2026-01-31")]
    uploaded = service.requests[-1]
    assert (uploaded.target, uploaded.body == dump) == (f"/archive/{run['id']}.csv", True)
    project.ok("download", run["id"])
    totals = [f"{customer},{count // 2},{round(count // 2 * 19.9, 2)}" for customer in (0, 1)]
    assert (project.root / "totals.csv").read_text().split() == ["customer,orders,total", *totals]


def test_dunning_stops_at_a_payment_and_otherwise_suspends(example, service, stack):
    class Postbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((*envelope.rcpt_tos, message_from_bytes(envelope.content)["Subject"]))
            return "250 OK"

    mail = Postbox()
    smtp = Controller(mail, "127.0.0.1", free_port(), server_hostname="test")
    smtp.start()
    stack.callback(smtp.stop)
    project = example("dunning", BILLING_URL=service.url, SMTP_PORT=smtp.port)

    def overdue(id, account):
        invoice = {"id": id, "account": account, "email": f"{account}@example.com"}
        project.ok("emit", "invoice.overdue", "--payload", json.dumps(invoice))

    project.ok("deploy", "dunning.yaml")
    overdue("in_1", "acme")
    wait_until(lambda: mail)
    project.ok("emit", "invoice.paid", "--payload", '{"id": "in_1"}')
    config = project.root / "workfile.toml"
    config.write_text(config.read_text().replace('"3d"', '"50ms"'))
    project.ok("deploy", "dunning.yaml")
    overdue("in_2", "globex")
    assert [run["outputs"]["outcome"] for run in project.ended("dunning", 2)] == ["paid", "suspended"]
    assert mail == [
        ("acme@example.com", "Reminder 1 of 3: invoice in_1"),
        *(("globex@example.com", f"Reminder {n} of 3: invoice in_2") for n in (1, 2, 3)),
    ]
    assert bodies(service, "/suspensions") == [{"account": "globex"}]


def test_events_reach_sql_in_batches(example):
    project = example("batched_events")
    project.ok("deploy", "record_views.yaml")
    with (project.root / "views.jsonl").open("a") as file:
        file.writelines(json.dumps({"id": f"n{n}", "site": "shop", "path": "/"}) + "\n" for n in range(227))
    project.ok("trigger", "record_views", "--jsonl", "views.jsonl", "--wait")
    assert [run["outputs"]["rows"] for run in project.ended("record_views", 3)] == [100, 100, 30]
    assert project.sql("SELECT count(*) FROM page_views") == [(230,)]


def test_the_workflow_gives_what_the_chord_gave(example, stack):
    project = example("from_celery", BILLING_REDIS_URL=stack.enter_context(RedisServer()).url)

    def python(log, *arguments):
        process = Process([sys.executable, *arguments], project.root, project.env, project.root / log)
        project.processes.append(process)
        return process

    python("celery.log", "-m", "celery", "-A", "billing_tasks", "worker", "-c", "1", "--without-mingle")
    inputs = {"accounts": ["acme", "globex", "initech"], "month": "2026-01"}
    code = f"import billing_tasks, json; print(json.dumps(billing_tasks.bill(**{inputs}).get(50)))"
    before = python("chord.log", "-c", code)
    run = project.json("run", "bill.yaml", "--inputs", json.dumps(inputs))
    assert before.wait(60) == 0
    assert run["outputs"]["report"] == {"month": "2026-01", "invoices": 2, "cents": 3000}
    assert run["outputs"]["report"] == json.loads(before.log().splitlines()[-1])
    failed = project.json("run", "bill.yaml", "--inputs", json.dumps(inputs | {"accounts": ["hooli"]}))
    assert (failed["error"]["step"], failed["error"]["code"]) == ("each[0].calls", "task.UnknownAccount")


def test_a_failed_run_raises_one_alert_and_a_good_run_none(example, slack):
    project = example("failure_alert", SLACK_WEBHOOK_URL=slack.url)
    project.ok("deploy", "alert.yaml")
    project.ok("run", "drill.yaml", "-i", "fail=false")
    failed = project.json("run", "drill.yaml")
    assert [run["status"] for run in project.ended("alert", 1)] == ["succeeded"]
    (message,) = bodies(slack)
    assert message["text"].splitlines() == [
        "A run of drill is failed at trouble.",
        "drill.failed: This is only a drill.",
        f"workfile show {failed['id']}",
    ]
