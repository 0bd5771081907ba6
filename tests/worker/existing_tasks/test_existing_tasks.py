"""Tasks of a separate Celery app, which has its own worker."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from celery import Celery
from kombu.transport.redis import Channel

from tests.support.deployment import Deployment
from tests.support.fleet import Process
from tests.support.waiting import wait_until
from workfile_celery.client import runs
from workfile_celery.client.session import Session
from workfile_celery.project import load_project

pytestmark = pytest.mark.slow


class Shop(Deployment):
    def __init__(self, root, url, pool=None):
        super().__init__(root, url, lease_ms=2000)
        self.prefix = f"legacy-{self.namespace}:"
        self.env |= {"LEGACY_URL": url, "LEGACY_PREFIX": self.prefix}
        for name in ("legacy.py", "old.py"):
            shutil.copy(Path(__file__).with_name(name), root)
        limited = '[connections.old]\nconnector = "old"\ndefault = true\n'
        limited += '[connections.narrow]\nconnector = "old"\nconcurrency = 1\n'
        (root / "workfile.toml").write_text(f'connectors = ["old.py"]\n{limited}')
        command = [sys.executable, "-m", "celery", "-A", "legacy", "worker", "-c", "3", "--without-mingle"]
        self.processes.append(Process(command, root, self.env, root / "legacy.log"))
        # One slot: a task that held it while waiting would stop everything.
        self.start_worker(concurrency=1, pool=pool)
        self.start_beat()
        options = {"global_keyprefix": self.prefix}
        self.app = Celery(broker=url, backend=url, set_as_current=False)
        self.app.conf.update(broker_transport_options=options, result_backend_transport_options=options)

    def step(self, body):
        return self.launch(f"steps: [{{it: {{{body}}}}}]\noutputs: {{it: '{{{{ it }}}}'}}")

    def payments(self, what):
        return wait_until(lambda: (self.root / what).exists() and (self.root / what).read_text().split())

    def lets_pay(self, what):
        (self.root / f"{what}.open").touch()

    def watches(self, run):
        work = self.session.store.redis.hgetall(self.session.store.keys("work", run.id))
        return [json.loads(value) for field, value in work.items() if field.startswith(b"task|")]

    def task_of(self, run):
        return wait_until(lambda: self.watches(run))[0]["task_id"]

    @contextmanager
    def serving_stranded_tasks(self):
        """An older worker marks a task as revoked only when it takes the task's message."""
        self.app.control.add_consumer("unserved")
        try:
            yield
        finally:
            assert self.app.control.cancel_consumer("unserved", reply=True, limit=1, timeout=30)

    def ages(self, run, **fields_ms):
        """As if that much time had passed, in one step so that no check comes between."""
        self.task_of(run)
        script = """local w = cjson.decode(redis.call('HGET', KEYS[1], 'task|it#1'))
            for name, ms in pairs(cjson.decode(ARGV[1])) do w[name] = w[name] - ms end
            redis.call('HSET', KEYS[1], 'task|it#1', cjson.encode(w))"""
        store = self.session.store
        store.command("EVAL", script, 1, store.keys("work", run.id), json.dumps(fields_ms))


@pytest.fixture(scope="module")
def shop(tmp_path_factory, redis_server):
    with (
        pytest.MonkeyPatch.context() as patch,
        Shop(tmp_path_factory.mktemp("shop"), redis_server.url) as shop,
    ):
        for name in ("LEGACY_URL", "LEGACY_PREFIX"):
            patch.setenv(name, shop.env[name])
        patch.setattr(sys, "path", list(sys.path))
        # The connector replaces it.
        patch.setattr(Channel, "_put", Channel._put)
        shop.session.close()
        shop.session = Session(shop.session.settings, load_project(shop.root))
        yield shop
        for name in ("legacy", "old"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("old.add: {x: 1, y: 2}", 3),
        ("old.add: {x: 1}", 11),
        ("old.add_by_name: {x: a, y: b}", "ab"),
        ("old.year_of: {moment: '2031-05-01T00:00:00Z'}", 2031),
        ("old.gather: {first: 1, more: [2, 3], other: 4}", [1, [2, 3], {"other": 4}]),
        ("old.private: {word: hush}", "HUSH"),
        ("old.flaky: {}", 2),
        ("old.overtaken: {fails: false}", "second"),
        ("old.replaced: {}", list(range(10, 18))),
        ("old.notify: {}", "sent"),
        ("old.rerouted: {}", "late"),
    ],
)
def test_a_task_runs_on_its_own_worker_and_gives_its_result(shop, body, result):
    run = shop.step(body)
    assert run.outputs(60) == {"it": result}
    assert shop.watches(run) == []


def test_what_celerys_json_carries_reaches_the_next_task_as_it_was(shop):
    text = """
        steps: [{made: {old.invoice: {}}}, {seen: {old.described: {value: "{{ made }}"}}}]
        outputs: {seen: "{{ seen }}"}"""
    assert shop.launch(text).outputs(60) == {"seen": repr(sys.modules["legacy"].invoice())}


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("old.mishap_read: {kind: value}", "task.ValueError", "No such account."),
        ("old.overtaken: {fails: true}, on_unknown: fail", "action.unknown", "No such account."),
        ("old.charge: {kind: card}", "task.CardDeclined", "visa is expired"),
        ("old.mishap_read: {kind: lies}", "action.output", "old.mishap"),
        ("old.mishap: {kind: reset}, on_unknown: fail", "action.unknown", "ConnectionResetError"),
        ("old.missing: {}", "task.NotRegistered", "legacy.missing"),
        ("old.no_backend: {x: 1}", "task.backend", "has no result backend"),
        ("old.rpc_backend: {x: 1}", "task.backend", "only one process"),
        ("old.no_broker: {x: 1}", "task.connect", "was not sent, for its broker"),
        ("old.pay_with_no_broker: {what: none}", "task.connect", "was not sent, for its broker"),
        ("old.pay_astray: {what: none}", "task.send", "astray"),
    ],
)
def test_a_failure_has_a_stable_code(shop, body, code, words):
    error = shop.step(body).ended().error
    assert error["code"] == code
    assert words in error["message"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("old.mishap: {kind: value}, catch: [{code: 'task.*', steps: []}]", "task.ValueError"),
        ("old.mishap: {kind: card}", "task.CardDeclined"),
        ("old.mishap: {kind: lies}", "action.output"),
        ("old.charge: {kind: wraps}, catch: [{code: task.RuntimeError, steps: []}]", "task.RuntimeError"),
        (
            "old.charge: {kind: gives up}, catch: [{code: task.MaxRetriesExceededError, steps: []}]",
            "task.MaxRetriesExceededError",
        ),
    ],
)
def test_an_exception_that_does_not_show_that_nothing_happened_is_ambiguous(shop, body, code):
    run = shop.step(body)
    assert run.until("held", "failed", "succeeded").status == "held"
    assert code in repr(run.history())


def test_an_exception_that_a_catch_names_is_definite(shop):
    run = shop.step("old.mishap: {kind: value}, catch: [{code: task.ValueError, steps: []}]")
    assert (run.ended().in_doubt, run.outcomes()) == ([], {"it": "recovered"})


def test_a_write_whose_process_dies_is_ambiguous(shop):
    assert "WorkerLostError" in shop.step("old.mishap: {kind: dies}").until("held").held[0].message


def test_waiting_holds_no_worker_or_lease_but_keeps_the_connections_slot(shop):
    first = shop.step("old.pay: {what: rent}, connection: narrow")
    (task_id,) = shop.payments("rent")
    second = shop.step("old.add: {x: 1}, connection: narrow")
    assert shop.step("old.add: {x: 2}").outputs() == {"it": 12}
    assert first.view().steps[0].waits_for == f"the Celery task {task_id}"
    assert second.view().steps[0].waits_for == "the concurrency of the connection narrow"
    assert shop.session.store.command("ZCARD", shop.session.store.keys("leases")) == 0
    shop.lets_pay("rent")
    assert (first.outputs(), second.outputs()) == ({"it": {"paid": "rent"}}, {"it": 11})


def test_a_crash_just_after_the_send_holds_the_run_until_the_result_is_found(shop):
    run = shop.step("old.pay: {what: crash}")
    assert "worker was lost" in run.until("held").held[0].message
    shop.lets_pay("crash")
    assert run.outputs() == {"it": {"paid": "crash"}}
    assert len(shop.payments("crash")) == 1


@pytest.mark.parametrize("action", ["pay_later", "pay_with_no_backend", "pay_with_backend_down"])
def test_a_task_that_is_not_awaited_gives_its_id_and_runs_as_after_delay(shop, action):
    task_id = shop.step(f"old.{action}: {{what: {action}}}").outputs()["it"]
    assert shop.payments(action) == [task_id]
    shop.lets_pay(action)
    wait_until(lambda: shop.app.backend.get_state(task_id) == "SUCCESS")


@pytest.mark.parametrize(
    ("what", "words"),
    [("unanswered", "may or may not have been sent"), ("crash-unawaited", "worker was lost")],
)
def test_a_send_that_is_not_awaited_and_may_have_happened_is_held_and_not_repeated(shop, what, words):
    shop.lets_pay(what)
    run = shop.step(f"old.pay_later: {{what: {what}}}, retry: {{attempts: 3}}")
    assert words in run.until("held").held[0].message
    assert len(shop.payments(what)) == 1


def test_a_write_that_times_out_is_held_and_its_late_result_lifts_the_hold(shop):
    run = shop.step("old.pay: {what: slow}, timeout: 1500ms")
    shop.payments("slow")
    assert "timed out" in run.until("held").held[0].message
    shop.lets_pay("slow")
    assert run.outputs() == {"it": {"paid": "slow"}}


def test_a_cancelled_write_is_awaited_so_that_it_can_be_undone(shop):
    run = shop.step("old.pay: {what: gift}, undo: [{back: {old.notify: {}}}]")
    shop.payments("gift")
    run.cancel()
    shop.lets_pay("gift")
    assert run.ended().status == "cancelled"
    assert run.outcomes()["it.(undo).back"] == "succeeded"


@pytest.mark.parametrize("timeout", ["1s", "1h"])
def test_a_read_that_times_out_or_is_cancelled_is_revoked(shop, timeout):
    run = shop.step(f"old.stranded_read: {{}}, timeout: {timeout}")
    task_id = shop.task_of(run)
    if timeout == "1h":
        run.cancel()
    view = run.ended()
    assert view.status == "cancelled" if timeout == "1h" else view.error["code"] == "action.timeout"
    wait_until(lambda: not shop.watches(run))
    with shop.serving_stranded_tasks():
        wait_until(lambda: shop.app.backend.get_state(task_id) == "REVOKED")


def test_a_revoked_read_fails_and_a_revoked_write_is_ambiguous(shop):
    read, write = shop.step("old.stranded_read: {}"), shop.step("old.stranded: {}")
    shop.app.control.revoke([shop.task_of(read), shop.task_of(write)])
    with shop.serving_stranded_tasks():
        assert read.ended().error["code"] == "task.revoked"
        assert "was revoked" in write.until("held").held[0].message
    write.resolve("it", "value", "by hand")
    assert write.outputs() == {"it": "by hand"}
    wait_until(lambda: not shop.watches(write))


def test_an_abandoned_task_is_ambiguous_and_is_revoked(shop):
    run = shop.step("old.stranded: {}")
    task_id = shop.task_of(run)
    runs.abandon(shop.session, run.id, "it", by="ann")
    assert "abandoned by ann" in run.until("held").held[0].message
    wait_until(lambda: shop.watches(run)[0].get("doubted"))
    with shop.serving_stranded_tasks():
        wait_until(lambda: shop.app.backend.get_state(task_id) == "REVOKED")


def test_a_result_that_never_comes_is_ambiguous_and_frees_the_slot(shop):
    run = shop.step("old.stranded: {}, connection: narrow")
    shop.ages(run, sent_ms=86_400_000)
    assert "no result after a day" in run.until("held").held[0].message
    assert shop.step("old.add: {x: 1}, connection: narrow").outputs() == {"it": 11}


def test_a_result_that_may_have_expired_unseen_is_ambiguous(shop):
    run = shop.step("old.forgetful: {}")
    view = wait_until(lambda: shop.ages(run, seen_ms=1000) or ((view := run.view()).held and view))
    assert "may have expired" in view.held[0].message


def test_a_worker_of_threads_sends_tasks_and_keeps_secrets_out_of_logs(tmp_path, redis_server):
    with Shop(tmp_path, redis_server.url, "threads") as shop:
        text = """
            inputs: {pin: {type: string, required: true, sensitive: true}}
            steps: [{it: {old.add: {x: "{{ inputs.pin }}", y: "!"}}}, {more: {old.add: {x: 1}}}]
            outputs: {it: "{{ it }}", more: "{{ more }}"}"""
        run = shop.json("run", shop.write(text), "-i", "pin=open-sesame")
        assert run["outputs"] == {"it": {"$withheld": True}, "more": 11}
        assert not any("open-sesame" in process.log() for process in shop.processes)
        assert "open-sesame" not in shop.cli("history", run["id"]).stdout
