import asyncio
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from celery import _state

from workfile_celery.testing import Tester

MILL = """
import asyncio, contextvars, threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any
from celery import Celery
from workfile_celery import Client
from workfile_celery.sdk import SENSITIVE, ActionError, Connector, Context

@dataclass
class Account:
    key: Annotated[str, SENSITIVE]

mill = Connector("mill", version="1.0.0")
bank = Connector("bank", version="1.0.0", connection=Account)
# A send would fail, as this transport does not exist.
app = Celery("mill", broker="nowhere://", backend="cache+memory://", set_as_current=False)
seen, inside = [], contextvars.ContextVar("inside")

@mill.on_process_start
def start():
    seen.append("start")

@mill.around_attempt
def around(ctx):
    inside.set(ctx.step)
    try:
        yield
    finally:
        seen.append(f"after {ctx.step}")

@mill.action(effect="read")
def where(ctx: Context) -> dict[str, Any]:
    return {"thread": threading.get_ident(), "hook": inside.get(), "now": ctx.now(), "attempt": ctx.attempt}

@mill.action(effect="read")
async def loop(ctx: Context) -> list[Any]:
    ctx.emit("spun", ctx.step)
    return [id(asyncio.get_running_loop()), inside.get()]

@mill.action(idempotency="natural")
def load(ctx: Context) -> list[int]:
    first = ctx.checkpoint or 0
    ctx.emit("loading", None)
    for row in range(first, 5):
        if row == 3 and ctx.attempt == 1:
            raise ActionError("mill.jam", "Jammed.", retryable=True)
        ctx.save_checkpoint(row + 1)
        ctx.progress(row + 1, 5, "Loading")
    return [first, ctx.attempt]

@mill.action(effect="read")
def spawn(ctx: Context) -> int:
    total.delay(Decimal("1.5"), times=2)
    return Client().start("other").result()["n"]

@bank.action(effect="read")
def balance(ctx: Context) -> int:
    raise LookupError("The bank does not know " + ctx.connection.key)

@app.task(name="total", shared=False)
def total(price, times=1):
    return {"total": price * times, "shape": (1, 2)}

@app.task(name="flaky", bind=True, shared=False, throws=(KeyError,))
def flaky(self, how):
    if how == "retries" and self.request.retries < 2:
        raise self.retry(countdown=3600)
    if how == "expected":
        raise KeyError("sku")
    if how == "cut":
        raise RuntimeError("wrapped") from TimeoutError()
    return {1, 2} if how == "set" else self.request.retries

mill.task(total, effect="read")
mill.task(flaky)
mill.task(flaky, name="fire", wait=False)
mill.task("far.away", app=app, name="far")
"""


@pytest.fixture
def run(empty, monkeypatch):
    # Whichever app is the team's becomes the default of the process.
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    monkeypatch.setattr(_state._tls, "current_app", _state._tls.current_app)
    monkeypatch.setenv("BANK_KEY", "key-90210")
    empty.write("mill.py", MILL)
    empty.write(
        "workfile.toml",
        'connectors = ["mill.py"]\n[connections.bank]\nconnector = "bank"\nkey = {env = "BANK_KEY"}',
    )

    def run(steps, tester=None, **keys):
        flow = empty.write("flow.yaml", f"steps: [{steps}]\noutputs: {{it: '{{{{ it }}}}'}}")
        return (tester or Tester()).run(flow, **{"real": "mill.*", **keys})

    return run


def test_an_action_runs_in_this_thread_inside_its_hooks_and_on_the_virtual_clock(run):
    result = run("first: {mill.where: {}}, nap: {wf.wait: {for: 3d}}, it: {mill.where: {}}")
    import mill

    it = {"thread": threading.get_ident(), "hook": "it", "now": "2026-01-04T00:00:00Z", "attempt": 1}
    assert result.outputs == {"it": it}
    assert mill.seen == ["start", "after first", "after it"]


@pytest.mark.parametrize("on_a_loop", [False, True])
def test_async_actions_share_one_loop_as_on_a_worker(run, on_a_loop):
    async def play():
        return run(steps)

    steps = "a: {mill.loop: {}}, b: {mill.loop: {}}, it: {wf.value: '{{ [a, b] }}'}"
    result = asyncio.run(play()) if on_a_loop else run(steps)
    (first, a), (second, b) = result.outputs["it"]
    assert (first, a, b) == (second, "a", "b")
    assert result.events == [("spun", "a"), ("spun", "b")]


def test_the_next_attempt_gets_the_checkpoint_and_publishes_nothing_twice(run):
    result = run("it: {mill.load: {}, retry: {attempts: 2}}")
    assert result.outputs == {"it": [3, 2]}
    assert (result.progress, result.events) == ({"it": (5, 5, "Loading")}, [("loading", None)])
    assert [error.code for error in result.exceptions] == ["mill.jam"]


def test_a_mock_comes_before_a_real_action_and_can_hand_over_to_it(run):
    assert run("it: {mill.load: {}}", real="it", mocks={"mill.load": lambda: [0]}).outputs == {"it": [0]}
    result = run(
        "it: {mill.where: {}}", real=(), mocks={"it": [{"unknown": "lost"}, {"real": True, "takes": "1m"}]}
    )
    assert result.outputs["it"]["attempt"] == 2
    assert result.elapsed >= timedelta(minutes=1)
    with pytest.raises(AssertionError, match="no mock for `it`"):
        run("a: {mill.where: {}}, it: {mill.where: {}}", real="a")


@pytest.mark.parametrize(
    ("real", "mentions"),
    [("mil.where", "Did you mean"), ("other.*", "no step or action"), ("nap", "not an action")],
)
def test_what_is_made_real_must_be_an_action_of_the_workflow(run, real, mentions):
    with pytest.raises(AssertionError, match=mentions):
        run("nap: {wf.wait: {for: 1s}}, it: {mill.where: {}}", real=real)


def test_a_test_file_cannot_make_an_action_real(project):
    [(_, message)] = project.faults("steps: [a: {shop.price: {}}]", "mocks: {a: {real: true}}")
    assert "exactly one of" in message


def test_a_failure_has_the_actions_own_traceback_and_the_report_has_no_credential(run, caplog):
    tester = Tester()
    with pytest.raises(AssertionError, match="LookupError: The bank does not know") as failure:
        run("it: {bank.balance: {}}", tester, real="it", expect={"status": "succeeded"})
    assert failure.value.__cause__ is None
    assert 'raise LookupError("The bank does not know " + ctx.connection.key)' in str(failure.value)
    assert "in balance" in tester.report() and "in balance" in caplog.text
    assert "workfile_celery" not in tester.report()
    assert "90210" not in tester.report() + str(failure.value) + caplog.text


def test_an_exception_that_can_hold_no_secret_is_the_cause_of_the_failure(run):
    with pytest.raises(AssertionError) as failure:
        run("it: {mill.load: {}}", expect={"status": "succeeded"})
    assert failure.value.__cause__.code == "mill.jam"


def test_a_missing_credential_is_named(run, monkeypatch):
    monkeypatch.delenv("BANK_KEY")
    with pytest.raises(AssertionError, match=r"bank\.balance cannot be real.* BANK_KEY, which is not set"):
        run("it: {bank.balance: {}}", real="it")


def test_what_a_real_action_starts_or_sends_stays_in_the_test(run, empty):
    empty.write("other.yaml", "{steps: [], outputs: {n: 7}}")
    result = run("it: {mill.spawn: {}}", tester := Tester())
    assert result.outputs == {"it": 7}
    assert result.tasks == [("total", (Decimal("1.5"),), {"times": 2})]
    assert [each.workflow for each in tester.started] == ["other"]


def test_an_existing_task_runs_here_through_its_serializer(run):
    result = run("it: {mill.total: {price: \"{{ decimal('19.90') }}\", times: 3}}")
    assert result.outputs == {"it": {"total": Decimal("59.70"), "shape": [1, 2]}}
    assert run("it: {mill.flaky: {how: retries}}").outputs == {"it": 2}


@pytest.mark.parametrize(
    ("how", "status", "told"),
    [
        ("expected", "failed", "fails with task.KeyError"),
        ("cut", "held", "no definite result"),
        ("set", "held", "no definite result"),
    ],
)
def test_an_existing_tasks_failure_is_judged_as_its_result_backend_would_tell_it(run, how, status, told):
    result = run(f"it: {{mill.flaky: {{how: {how}}}}}", tester := Tester())
    assert (result.status, told in result.trace) == (status, True), result.trace
    assert ("not JSON serializable" if how == "set" else "in flaky") in tester.report()


def test_a_task_that_is_not_awaited_runs_and_cannot_fail_its_step(run):
    result = run("it: {mill.fire: {how: expected}}")
    assert (result.status, type(result.outputs["it"])) == ("succeeded", str)
    assert [type(error) for error in result.exceptions] == [KeyError]


def test_a_task_that_is_known_only_by_name_needs_a_mock(run):
    with pytest.raises(AssertionError, match="only by name"):
        run("it: {mill.far: {}}")
