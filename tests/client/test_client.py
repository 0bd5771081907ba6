"""The Python API: each test runs on `Client`, and on `AsyncClient` in one event loop and in many."""

import dataclasses
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from tests.client.support import KINDS, client_of
from tests.support.waiting import wait_until
from workfile_celery import AsyncClient, AsyncRun, Client, NeedsForce, Run, RunFailed, WorkfileError
from workfile_celery.client.operations import substituted
from workfile_celery.runtime.views import RunSummary

HELD = "{steps: [{pay: {bank.mishap: {kind: doubt}}}], outputs: {id: '{{ pay.id }}'}}"
SLOW = """
import os, time
from workfile_celery.sdk import Connector, Context

slow = Connector("slow")

@slow.action(effect="read")
def load(ctx: Context) -> None:
    ctx.progress(1, 4, "rows")
    while not os.path.exists("go"):
        time.sleep(0.01)
"""
DECLINED = """
    steps:
      - first: {bank.pay: {what: first}}
      - second: {bank.mishap: {kind: declined}}
    outputs: {ids: "{{ [first.id, second.id] }}"}
"""
DOUBLE = """
    inputs: {n: {type: int, required: true}, at: timestamp}
    steps: [{e: {bank.echo: {value: "{{ inputs.n * 2 }}"}}}]
    outputs: {n: "{{ e }}", at: "{{ inputs.at }}"}
"""


@pytest.fixture(params=KINDS)
def client(request, shared):
    with client_of(shared, request.param) as client:
        yield client


def refusal_of(call, *arguments, **options):
    with pytest.raises(WorkfileError) as refusal:
        call(*arguments, **options)
    return refusal.value


def held(run):
    wait_until(lambda: run.status() == "held")
    return run


def failed(run):
    with pytest.raises(RunFailed):
        run.result(30)
    return run


def test_a_deployed_workflow_starts_by_name(shared, client):
    path = shared.write(DOUBLE)
    assert client.deploy(path) == {path.stem: 1}
    run = client.start(path.stem, inputs={"n": 21, "at": datetime(2026, 1, 1, tzinfo=UTC)})
    assert run.result(timeout=30) == {"n": 42, "at": "2026-01-01T00:00:00Z"}
    assert client.run(run.id).status() == "succeeded"


def test_an_idempotency_key_starts_one_run_from_many_threads_and_refuses_other_inputs(shared, client):
    path = shared.write(DOUBLE)
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: client.start(path, {"n": 1}, idempotency_key="k"), range(8)))
        assert [result["n"] for result in pool.map(lambda run: run.result(30), runs)] == [2] * 8
    assert len({run.id for run in runs}) == 1
    with pytest.raises(WorkfileError) as refusal:
        client.start(path, {"n": 2}, idempotency_key="k")
    assert refusal.value.code == "invocation.conflict"


def test_a_failed_run_raises_with_its_error(shared, client):
    with pytest.raises(RunFailed) as failure:
        client.start(shared.write("steps: [{a: {wf.fail: no.way}}]")).result(30)
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.code, copy.status, copy.error["step"]) == ("no.way", "failed", "a")


def test_waiting_times_out_and_the_run_can_still_be_signalled_or_cancelled(shared, client):
    path = shared.write("steps: [{w: {wf.wait_for: {event.received: {name: nudge}}}}]")
    signalled, cancelled = client.start(path), client.start(path)
    with pytest.raises(TimeoutError, match="still waiting"):
        signalled.result(timeout=0.05)
    client.emit("nudge", run=signalled.id)
    cancelled.cancel()
    assert signalled.result(30) == {}
    with pytest.raises(RunFailed) as failure:
        cancelled.result(30)
    assert (failure.value.status, failure.value.error) == ("cancelled", None)


@pytest.mark.parametrize("inputs", [{}, {"n": True}, {"n": 1, "m": 2}, {"n": float("nan")}, {"n": object()}])
def test_bad_inputs_start_no_run(shared, client, inputs):
    path = shared.write(DOUBLE)
    with pytest.raises(WorkfileError) as refusal:
        client.start(path, inputs)
    assert refusal.value.code == "invocation.inputs"
    assert f"runs:workflow:{path.stem}" not in shared.stored_keys()


def test_what_does_not_exist_is_refused_by_name(client):
    with pytest.raises(WorkfileError, match="nowhere"):
        client.start("nowhere")
    with pytest.raises(WorkfileError, match="no run nobody"):
        client.run("nobody")


def test_a_run_that_succeeds_tells_of_its_writes_in_doubt(shared, client):
    run = client.start(
        shared.write("steps: [{pay: {bank.mishap: {kind: doubt}, on_unknown: fail, on_fail: continue}}]")
    )
    assert (run.result(30), [error["step"] for error in run.in_doubt()]) == ({}, ["pay"])


@pytest.mark.parametrize(("blocking", "awaited"), [(Client, AsyncClient), (Run, AsyncRun)])
def test_both_clients_have_the_same_methods(blocking, awaited):
    def methods(kind):
        found = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        return {name: inspect.signature(method).parameters for name, method in found.items()}

    assert methods(awaited) == methods(blocking)
    assert all(inspect.iscoroutinefunction(getattr(awaited, name)) for name in methods(awaited))


def test_an_event_triggers_one_run(shared, client):
    path = shared.write("{on: {event.received: {name: client_test}}, steps: []}")
    client.deploy(path)
    first, again = (client.trigger(path.stem, {"n": 1}, id="one") for _ in range(2))
    assert (first.run.result(30), again.disposition) == ({}, "duplicate")
    assert [run.id for run in client.runs(workflow=path.stem)] == [first.run.id]


def test_runs_are_listed_newest_first_a_page_at_a_time(shared, client):
    path = shared.write("steps: []")
    started = [client.start(path).id for _ in range(5)]
    first = client.runs(workflow=path.stem, limit=3)
    client.start(path)
    rest = client.runs(workflow=path.stem, limit=3, cursor=first.next_cursor)
    assert [run.id for run in [*first, *rest]] == started[::-1]
    assert (len(first), rest.next_cursor) == (3, None)
    assert rest.items[-1] == client.run(started[0]).info()
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.items[0].status = "failed"


def test_runs_are_chosen_by_status_error_step_and_time(shared, client, monkeypatch):
    path = shared.write(DECLINED)
    bad, good = failed(client.start(path)), client.start(path)
    good.result(30)

    def chosen(**selectors):
        return [run.id for run in client.runs(workflow=path.stem, **selectors)]

    assert chosen(status="succeeded") == [good.id]
    assert chosen(step="sec*") == [bad.id]
    assert chosen(since=timedelta(hours=1)) == chosen(since="1h") == [good.id, bad.id]
    assert chosen(until=good.info().created_at) == [bad.id]
    # A match is found however many runs come before it.
    monkeypatch.setattr("workfile_celery.client.paging._MOST_EXAMINED", 1)
    assert chosen(code="bank.*", limit=1) == [bad.id]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"status": "done"}, "succeeded"),
        ({"limit": 0}, "limit"),
        ({"workflow": ""}, "empty"),
        ({"since": "yesterday"}, "timestamp"),
        ({"since": datetime(2026, 1, 1)}, "time zone"),  # noqa: DTZ001
        ({"cursor": "?"}, "cursor"),
    ],
)
def test_a_list_that_is_badly_asked_for_is_refused(client, given, cause):
    assert cause in refusal_of(client.runs, **given).message


def test_steps_tell_what_ran_and_what_failed(shared, client):
    run = failed(client.start(shared.write(DECLINED)))
    first, second = run.steps()
    assert (first.path, first.action, first.outcome, first.attempts) == ("first", "bank.pay", "succeeded", 1)
    assert (second.outcome, second.error["code"]) == ("failed", "bank.declined")
    assert first.started_at <= first.ended_at <= second.ended_at <= run.info().ended_at


@pytest.mark.parametrize(("answer", "id"), [({"value": {"id": "ch_1"}}, "ch_1"), ({"retry": True}, "doubt")])
def test_a_held_step_is_given_a_value_or_run_again(shared, client, answer, id):
    run = held(client.start(shared.write(HELD)))
    [hold] = run.holds()
    assert (hold.path, hold.reason) == ("pay", "unknown")
    run.resolve(hold.path, hold=hold.hold, **answer)
    assert (run.result(30), run.holds()) == ({"id": id}, ())


def test_a_held_step_stays_held_through_bad_answers_and_can_then_fail(shared, client):
    run = held(client.start(shared.write(HELD)))
    answers = [
        {},
        {"value": None, "fail": True},
        {"value": 1},
        {"value": object()},
        {"fail": True, "hold": 9},
    ]
    codes = [refusal_of(run.resolve, "pay", **answer).code for answer in answers]
    assert codes == ["usage", "usage", "action.output", "action.output", "run.not_held"]
    run.resolve("pay", fail=True)
    assert failed(run).info().error["step"] == "pay"


def test_a_retry_reuses_results_and_is_started_once(shared, client):
    run = failed(client.start(shared.write(DECLINED)))
    retry, again = run.retry(), run.retry()
    assert retry.run.result(30) == {"ids": ["first", "declined"]}
    assert (retry.reused, retry.existed, again.existed, again.run.id) == (1, False, True, retry.run.id)
    assert [step.reused for step in retry.run.steps()] == [True, False]


def test_a_retry_repeats_only_the_writes_that_were_accepted(shared, client):
    run = failed(client.start(shared.write(DECLINED)))
    # Taken letter by letter, this pattern would accept every write.
    refusal = pickle.loads(pickle.dumps(refusal_of(run.retry, from_steps="first", accept="other*")))
    assert (type(refusal), [write.path for write in refusal.repeats]) == (NeedsForce, ["first"])
    retry = run.retry(from_steps="first", accept=[write.pin for write in refusal.repeats])
    assert (retry.run.result(30), retry.reused) == ({"ids": ["first", "declined"]}, 0)


def test_a_retry_takes_another_file_and_other_inputs(shared, client):
    run = failed(
        client.start(shared.write("{inputs: {n: int}, steps: [{a: {wf.fail: no.way}}]}", "mend"), {"n": 1})
    )
    retry = run.retry(against=shared.write(DOUBLE, "mend"), inputs={"n": 4})
    assert retry.run.result(30)["n"] == 8


def test_decimals_uuids_and_dates_come_back_as_they_went_in(shared, client):
    path = shared.write("""
        inputs: {price: {type: decimal, required: true}, order: uuid, due: date}
        steps: [{e: {bank.echo: {value: "{{ [inputs.price * 3, inputs.order, inputs.due] }}"}}}]
        outputs: {total: "{{ inputs.price * 3 }}", order: "{{ inputs.order }}", echoed: "{{ e }}"}
    """)
    order, due = UUID(int=7), date(2026, 2, 28)
    run = client.start(path, {"price": Decimal("19.90"), "order": order, "due": due})
    expected = {"echoed": [Decimal("59.70"), order, due], "order": order, "total": Decimal("59.70")}
    assert repr(run.result(30)) == repr(run.info().outputs) == repr(expected)
    assert refusal_of(client.start, path, {"price": 19.9}).code == "invocation.inputs"


def test_a_uuid_is_the_same_key_or_id_as_its_text(shared, client):
    path, key = shared.write("steps: [{w: {wf.wait_for: {event.received: {name: nudge}}}}]"), UUID(int=8)
    run = client.start(path, idempotency_key=key)
    assert client.start(path, idempotency_key=str(key)).id == run.id
    client.emit("nudge", id=key, run=UUID(run.id))
    assert client.run(UUID(run.id)).result(30) == {}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_step_under_way_tells_its_progress(own, kind):
    (own.root / "slow.py").write_text(SLOW)
    (own.root / "workfile.toml").write_text("connectors = ['slow.py']")
    own.start_worker(concurrency=1)
    with client_of(own, kind) as client:
        run = client.start(own.write("steps: [{load: {slow.load: {}}}]"))
        told = wait_until(lambda: run.steps()[0].progress)
        assert (told.done, told.total, told.percent, told.message) == (1, 4, 25, "rows")
        assert told.at >= run.info().created_at
        (own.root / "go").touch()
        assert run.result(30) == {}


def test_a_substitute_takes_the_calls_of_a_client_that_was_made_earlier(shared, client):
    class Pretence:
        def start(self, workflow, request):
            self.inputs = request.inputs
            return "pretended"

        def wait(self, run, timeout_s):
            return RunSummary(run, "w", "", "succeeded", None, "", None, None, outputs=self.inputs)

    path = shared.write(DOUBLE)
    with substituted(Pretence()):
        assert client.start(path, {"n": 3}).result() == {"n": 3}
    assert len(client.runs(workflow=path.stem)) == 0


@pytest.mark.parametrize("key", ["", " \n", 7.5, True, b"a"])
def test_a_key_that_is_blank_or_not_text_is_refused(client, shared, key):
    path = shared.write("steps: []")
    assert "idempotency_key" in refusal_of(client.start, path, idempotency_key=key).message
    assert refusal_of(client.emit, "paid", id=key).code == "usage"
    assert refusal_of(client.emit, "paid", run=key).code == "usage"
    assert refusal_of(client.trigger, "any", {}, id=key).code == "invocation.trigger"


def test_a_primary_key_is_an_idempotency_key(client, shared):
    path = shared.write("steps: []")
    first, again, other = (client.start(path, idempotency_key=key).id for key in (7, 7, 8))
    assert first == again != other


def test_the_command_refuses_an_empty_id_too(shared):
    assert "--id is empty" in shared.cli("emit", "paid", "--id", "").stderr


def test_the_text_of_a_form_is_not_taken_for_a_yes(client, shared):
    path = shared.write(HELD)
    assert "dry_run must be True or False" in refusal_of(client.start, path, dry_run="false").message
    run = held(client.start(path))
    for options in ({"retry": "false"}, {"fail": "0"}, {"fail": True, "hold": "1"}):
        assert refusal_of(run.resolve, "pay", **options).code == "usage"
    run.resolve("pay", value={"id": "a"}, hold=1)
    assert run.result(timedelta(seconds=30)) == {"id": "a"}
    assert refusal_of(run.retry, from_steps="pay", force="no").code == "usage"
    assert run.info().retried_as is None


def test_an_argument_of_the_wrong_type_is_named(client, shared):
    run = client.start(shared.write("steps: []"))
    assert refusal_of(run.result, "30s").message.startswith("timeout is")
    assert refusal_of(client.start, None).message.startswith("workflow must be")
    assert refusal_of(client.emit, None).message.startswith("event must be")
    assert refusal_of(client.runs, since=date(2026, 1, 1)).message.startswith("since is")
