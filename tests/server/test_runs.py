"""Starting, listing, following and repairing runs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.support import (
    BIG,
    DOUBTS,
    ECHO,
    WAITS,
    constant,
    deploy,
    every_item,
    every_page,
    listens,
    ok,
    reaches,
    refused,
    server_events,
    settled,
    start,
)
from tests.support.deployment import Started
from workfile_celery.client import runs
from workfile_celery.errors import WorkfileError
from workfile_celery.runtime.starting import Request
from workfile_celery.server import keys

FAILS_ONCE = """
steps:
  - first: {bank.pay: {what: first}}
  - second: {bank.mishap: {kind: declined}}
outputs: {id: "{{ second.id }}"}
"""
FANS_OUT = """
steps:
  - all:
      wf.for_each: "{{ [1, 2, 3, 4, 5, 6] }}"
      as: n
      concurrency: 3
      steps: [{echo: {bank.echo: {value: "{{ n }}"}}}]
"""


def start_once(api, name, body, key="order-1"):
    return api.post(f"/workflows/{name}/runs", content=body, headers={"Idempotency-Key": key})


def test_an_idempotency_key_starts_one_run(api, name):
    deploy(api, name, ECHO)
    first = start_once(api, name, '{"inputs": {"value": {"a": 1, "b": 2}}}')
    run = ok(first, 202)["id"]
    assert first.headers["location"] == f"/api/v1/runs/{run}"
    assert ok(start_once(api, name, '{"dry_run":false, "inputs":{"value":{"b":2,"a":1}}}'))["id"] == run
    assert run in refused(start_once(api, name, '{"inputs": {"value": 2}}'), 409, "invocation.conflict")
    assert len(every_item(api, "/runs", workflow=name)) == 1
    assert ok(start_once(api, name, "{}", key="order-2"), 202)["id"] != run


def test_of_many_starts_at_once_exactly_one_is_new(api, name):
    deploy(api, name, ECHO)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: start_once(api, name, "{}"), range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] * 7 + [202]
    assert len({reply.json()["id"] for reply in replies}) == 1


def test_a_repeat_finds_its_run_whatever_was_deployed_since(api, name):
    deploy(api, name, ECHO)
    body = '{"inputs": {"value": 1}}'
    run = ok(start_once(api, name, body), 202)["id"]
    deploy(api, name, constant(1))
    assert ok(start_once(api, name, body))["id"] == run
    ok(api.post(f"/workflows/{name}/archive"))
    assert ok(start_once(api, name, body))["id"] == run


def test_another_sensitive_input_is_another_body(api, name):
    deploy(api, name, "inputs: {card: {type: string, sensitive: true}}\nsteps: []")
    ok(start_once(api, name, '{"inputs": {"card": "4242"}}'), 202)
    ok(start_once(api, name, '{"inputs": {"card": "4242"}}'), 200)
    refused(start_once(api, name, '{"inputs": {"card": "5555"}}'), 409, "invocation.conflict")


@pytest.mark.parametrize("sensitive", ["true", "false"])
def test_the_python_client_shares_the_keys_and_their_rules(server, api, name, sensitive):
    def from_python(key, **inputs):
        return runs.start_deployed(server.deployment.session, name, Request(inputs, idempotency_key=key))

    declared = f"card: {{type: string, sensitive: {sensitive}}}, n: {{type: int, default: 1}}"
    deploy(api, name, f"inputs: {{{declared}}}\nsteps: []")
    body = '{"inputs": {"card": "4242"}}'
    first, second = ok(start_once(api, name, body, "a"), 202)["id"], from_python("b", card="4242")
    assert (from_python("a", card="4242"), ok(start_once(api, name, body, "b"))["id"]) == (first, second)
    assert from_python("b", card="4242", n=1) == second
    with pytest.raises(WorkfileError, match=f"already started run {second}"):
        from_python("b", card="5555")
    for changed in (f"inputs: {{{declared.replace('1', '2')}}}\nsteps: []", constant(1)):
        deploy(api, name, changed)
        assert from_python("b", card="4242") == second


def test_another_definition_is_another_body(api, name):
    def run(value):
        body = {"source": constant(value), "name": name}
        return api.post("/runs", json=body, headers={"Idempotency-Key": "once"})

    assert ok(run(1), 202)["id"] == ok(run(1))["id"]
    refused(run(2), 409, "invocation.conflict")


def test_a_refused_start_does_not_use_up_its_key(api, name):
    deploy(api, name, ECHO)
    refused(start_once(api, name, '{"inputs": {"valeu": 1}}'), 422, "invocation.inputs")
    ok(start_once(api, name, '{"inputs": {"value": 1}}'), 202)


def test_a_definition_runs_without_being_deployed(api, name):
    run = ok(api.post("/runs", json={"source": ECHO, "name": name, "inputs": {"value": 3}}), 202)
    assert settled(api, run["id"])["outputs"] == {"value": 3}
    assert api.get(f"/workflows/{name}").status_code == 404


def test_a_dry_run_makes_no_write(server, api, name):
    deploy(api, name, "steps: [{pay: {bank.pay: {what: rent}}}]")
    run = start(api, name, dry_run=True)
    assert settled(api, run)["status"] == "succeeded"
    assert Started(server.deployment, run, name).ledger() == []


def test_a_large_integer_is_exact_in_every_reply(api, name):
    deploy(api, name, ECHO.replace("{{ echo }}", "{{ [echo, int(echo) + 2] }}"))
    run = start(api, name, inputs={"value": BIG})
    assert settled(api, run)["outputs"] == {"value": [BIG, BIG + 2]}
    for path in (f"/runs/{run}", f"/runs/{run}/history", f"/runs/{run}/stream", f"/runs?workflow={name}"):
        text = api.get(path).text
        assert f"[{BIG},{BIG + 2}]" in text
        assert str(BIG - 1) not in text


def test_pages_of_runs_miss_and_repeat_nothing_while_runs_are_added(api, name):
    deploy(api, name, listens(name))
    batch = {"events": [{"payload": n} for n in range(25)]}
    runs = [r["run"] for r in ok(api.post(f"/workflows/{name}/events/batch", json=batch), 202)["items"]]
    first = ok(api.get("/runs", params={"workflow": name, "limit": 10}))
    later = start(api, name, payload=0)
    rest = every_page(api, "/runs", workflow=name, limit=10, cursor=first["next_cursor"])
    assert [len(page) for page in rest] == [10, 5]
    assert sorted(run["id"] for page in [first["items"], *rest] for run in page) == sorted(runs)
    assert every_item(api, "/runs", workflow=name, limit=26)[0]["id"] == later


def test_runs_are_filtered(api, name):
    deploy(api, name, FAILS_ONCE)
    failed, passed = (settled(api, start(api, name)) for _ in range(2))

    def found(**filters):
        return [run["id"] for run in every_item(api, "/runs", workflow=name, limit=1, **filters)]

    assert found(status="succeeded") == [passed["id"]]
    assert found(code="bank.*") == found(step="second") == [failed["id"]]
    assert found(since=passed["created_at"]) == [passed["id"]]
    assert found(until=passed["created_at"]) == [failed["id"]]
    assert "`since`" in refused(api.get("/runs?since=yesterday"), 422, "usage")


def test_a_run_records_who_started_cancelled_and_resolved_it(server, api, name):
    ann, bob = server.api("operator", name="ann"), server.api("operator")
    deploy(api, name, DOUBTS)
    run = start(ann, name)
    [hold] = settled(api, run)["held"]
    answer = {"path": "pay", "how": "value", "value": {"id": "p1"}, "hold": hold["hold"]}
    refused(bob.post(f"/runs/{run}/resolve", json=answer | {"value": 3}), 422, "action.output")
    refused(bob.post(f"/runs/{run}/resolve", json=answer | {"how": "retry"}), 422, "request.invalid")
    refused(bob.post(f"/runs/{run}/resolve", json=answer | {"hold": hold["hold"] + 1}), 409, "run.not_held")
    ok(bob.post(f"/runs/{run}/resolve", json=answer), 202)
    view = reaches(api, run, "succeeded")
    assert (view["outputs"], view["started_by"]) == ({"id": "p1"}, f"ann (key {ann.key.id})")
    assert [(r["path"], r["how"], r["by"]) for r in view["resolutions"]] == [
        ("pay", "value", f"key {bob.key.id}")
    ]
    refused(bob.post(f"/runs/{run}/resolve", json=answer), 409, "run.not_held")
    assert ok(ann.post(f"/runs/{run}/cancel"), 202)["cancelled_by"] is None

    deploy(api, name, WAITS)
    run = start(ann, name)
    assert ok(bob.post(f"/runs/{run}/cancel"), 202)["cancelled_by"] == bob.key.by
    ok(ann.post(f"/runs/{run}/cancel"), 202)
    assert reaches(api, run, "cancelled")["cancelled_by"] == bob.key.by


def test_a_retry_reuses_results_and_is_made_once(server, api, name):
    deploy(api, name, FAILS_ONCE)
    run = start(api, name)
    assert settled(api, run)["error"]["details"] == {"balance": BIG}
    path = f"/runs/{run}/retry"
    assert "`force`" in refused(api.post(path, json={"from": ["first"]}), 409, "run.needs_force")
    assert ok(api.post(path, json={"preview": True}))["run"] is None
    deploy(api, name, FAILS_ONCE.replace("{{ second.id }}", "new {{ second.id }}"))
    retry = ok(api.post(path, json={"against": 2}), 202)["run"]
    view = settled(api, retry)
    assert (view["outputs"], view["retry_of"], view["started_by"]) == (
        {"id": "new declined"},
        run,
        api.key.by,
    )
    assert ok(api.post(path))["run"] == retry
    assert Started(server.deployment, run, name).ledger().count("first") == 1


def test_a_replay_names_the_first_difference(api, name):
    deploy(api, name, ECHO)
    run = settled(api, start(api, name, inputs={"value": 1}))["id"]
    assert ok(api.post(f"/runs/{run}/replay")) == {
        "run": run,
        "matches": True,
        "ended": True,
        "difference": None,
    }
    other = {"source": ECHO.replace("{{ inputs.value }}", "changed")}
    assert ok(api.post(f"/runs/{run}/replay", json={"against": other}))["difference"]["step"] == "echo"


@pytest.mark.parametrize(
    ("verb", "source", "before", "extra", "after"),
    [
        ("cancel", WAITS, "waiting", {}, "cancelled"),
        ("resolve", DOUBTS, "held", {"how": "retry"}, "succeeded"),
        ("retry", FAILS_ONCE, "failed", {}, "succeeded"),
    ],
    ids=["cancel", "resolve", "retry"],
)
def test_a_bulk_change_only_previews_until_it_is_applied(api, name, verb, source, before, extra, after):
    deploy(api, name, source)
    run = reaches(api, start(api, name), before)["id"]
    refused(api.post(f"/bulk/{verb}", json=extra | {"apply": True}), 422, "usage")
    body = {"workflow": name, **extra}
    assert [c["result"] for c in ok(api.post(f"/bulk/{verb}", json=body))["items"]] == ["planned"]
    assert [found["status"] for found in every_item(api, "/runs", workflow=name)] == [before]
    [change] = ok(api.post(f"/bulk/{verb}", json=body | {"apply": True}))["items"]
    assert (change["id"], change["result"]) == (run, "done")
    view = reaches(api, change["retry"] or run, after)
    by = {"cancel": [view["cancelled_by"]], "retry": [view["started_by"]]}
    assert by.get(verb, [r["by"] for r in view["resolutions"]]) == [api.key.by]


def test_why_a_run_stands_is_told_when_asked(api, name):
    deploy(api, name, DOUBTS)
    run = settled(api, start(api, name))["id"]
    assert "resolve" in json.dumps(ok(api.get(f"/runs/{run}?why=true"))["why"])


def test_the_journal_is_the_same_in_pages_in_a_stream_and_from_any_place(server, api, name):
    deploy(api, name, FANS_OUT)
    run = settled(api, start(api, name))["id"]
    journal = json.loads(json.dumps(Started(server.deployment, run, name).history()))
    for limit in (1, 7, len(journal), 1000):
        assert every_item(api, f"/runs/{run}/history", limit=limit) == journal
    *messages, end = server_events(api.get(f"/runs/{run}/stream"))
    assert [data for _, _, data in messages] == journal
    assert end == ("end", None, {"id": run, "status": "succeeded"})
    assert len({id.partition("-")[0] for _, id, _ in messages}) > 1
    for at in (0, len(messages) // 2, len(messages) - 1):
        rest = server_events(api.get(f"/runs/{run}/stream", headers={"Last-Event-ID": messages[at][1]}))
        assert list(rest) == [*messages[at + 1 :], end]


def test_a_stream_follows_a_run_live(api, name):
    deploy(api, name, WAITS)
    run = reaches(api, start(api, name), "waiting")["id"]
    with api.stream("GET", f"/runs/{run}/stream") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = server_events(response)
        assert next(events)[2]["type"] == "run_created"
        ok(api.post(f"/runs/{run}/events", json={"name": "go", "payload": "now"}), 202)
        *_, ended, end = events
    assert (ended[2]["outputs"], end[0]) == ({"event": "now"}, "end")


def test_revoking_a_key_ends_its_stream(server, api, name):
    deploy(api, name, WAITS)
    viewer = server.api("viewer")
    with viewer.stream("GET", f"/runs/{start(api, name)}/stream") as response:
        events = server_events(response)
        next(events)
        keys.revoke(server.deployment.session.store, viewer.key.id)
        *_, (kind, _, data) = events
    assert (kind, data["error"]["code"]) == ("error", "auth.key")
