"""Events by trigger, by publication, as CloudEvents and as signed webhooks."""

import json
import time

import pytest

from tests.server.support import (
    BIG,
    WAITS,
    deploy,
    every_item,
    listens,
    mac,
    ok,
    reaches,
    refused,
    serverless,
    settled,
    signed,
    start,
)
from tests.support.waiting import wait_until

HOOKED = """
on: {webhook.received: {}, as: request}
steps: []
outputs: {body: "{{ request.body }}"}
"""
GUARDED = """
on: {event.received: {name: unused, schema: Order}, as: order, when: order.n > 0}
schemas: {Order: {type: object, required: [n], properties: {n: {type: integer}}}}
steps: []
"""
ODD = b'{ "id" :"evt_1",\r\n\t"amount":  %d , "note": "caf\xc3\xa9\\u00e9" }\n' % BIG


@pytest.fixture(scope="module")
def sender(server):
    return server.client(None, prefix="/hooks")


def runs_of(api, name):
    return every_item(api, "/runs", workflow=name)


def test_a_trigger_says_what_became_of_each_event(api, name):
    deploy(api, name, GUARDED)
    path = f"/workflows/{name}/events"
    first = ok(api.post(path, json={"payload": {"n": 1}, "id": "e1"}), 202)
    assert settled(api, first["run"])["started_by"] == api.key.by
    again = ok(api.post(path, json={"payload": {"n": 1}}, headers={"Idempotency-Key": "e1"}), 202)
    assert (again["disposition"], again["run"]) == ("duplicate", first["run"])
    refused(api.post(path, json={"payload": {"n": "one"}}), 422, "invocation.trigger")
    batch = {"events": [{"payload": {"n": 0}}, {"payload": {}}, {"payload": {"n": 2}}]}
    told = [receipt["disposition"] for receipt in ok(api.post(f"{path}/batch", json=batch), 202)["items"]]
    assert told == ["suppressed", "rejected", "started"]
    listed = [receipt["disposition"] for receipt in every_item(api, path, limit=2)]
    assert listed[::-1] == ["started", "duplicate", "rejected", *told]
    assert len(every_item(api, path, id="e1")) == len(every_item(api, path, disposition="rejected")) == 2


@pytest.mark.parametrize(
    ("policy", "paused", "expected"),
    [
        ("", True, ["{0}", "{1}"]),
        (", batch: {size: 2, max_wait: 1h}", False, ["{0}, {1}"]),
        (", batch: {size: 2, max_wait: 1h}", True, ["{0}, {1}"]),
        (", x-debounce: {for: 300ms}", True, ["{1}"]),
    ],
)
def test_the_run_of_an_event_that_waited_names_its_senders(server, api, name, policy, paused, expected):
    deploy(api, name, f"on: {{event.received: {{name: unused}}, as: got{policy}}}\nsteps: []")
    senders = [server.api("operator", name=who) for who in ("Ada", "Bo")]
    ok(api.post(f"/workflows/{name}/{'pause' if paused else 'resume'}"))
    for each in senders:
        ok(each.post(f"/workflows/{name}/events", json={"payload": 1}), 202)
    ok(api.post(f"/workflows/{name}/resume"))
    wait_until(lambda: len(runs_of(api, name)) == len(expected))
    named = sorted(settled(api, run["id"])["started_by"] for run in runs_of(api, name))
    assert named == [text.format(*(each.key.by for each in senders)) for text in expected]


def test_a_batch_that_is_sent_again_with_its_key_starts_nothing(api, name):
    deploy(api, name, listens(name))
    batch = {"json": {"events": [{}, {}, {"id": "own"}]}, "headers": {"Idempotency-Key": "b1"}}
    for disposition in ("started", "duplicate"):
        told = ok(api.post(f"/workflows/{name}/events/batch", **batch), 202)["items"]
        assert [(r["id"], r["disposition"]) for r in told] == [
            (id, disposition) for id in ("b1:0", "b1:1", "own")
        ]


def test_a_published_event_starts_its_listeners_once(api, name):
    deploy(api, name, listens(name))
    event = {"name": name, "payload": BIG, "id": "e1"}
    assert [ok(api.post("/events", json=event), 202)["duplicate"] for _ in range(2)] == [False, True]
    [run] = wait_until(lambda: runs_of(api, name))
    assert settled(api, run["id"])["outputs"] == {"got": BIG}


def test_an_event_for_a_run_must_match_what_it_pins(api, name):
    deploy(api, name, WAITS)
    run = reaches(api, start(api, name), "waiting")
    path, event = f"/runs/{run['id']}/events", {"name": "go", "step": "reply", "digest": run["digest"]}
    for wrong in ("step", "digest"):
        refused(api.post(path, json=event | {wrong: "other"}), 409, "event.mismatch")
    ok(api.post(path, json=event), 202)
    assert settled(api, run["id"])["status"] == "succeeded"
    refused(api.post(path, json={"name": "go"}), 409, "run.ended")


def test_a_schedule_is_listed_and_backfilled(api, name):
    deploy(api, name, "on: {schedule.cron: {cron: '0 6 1 1 *'}, as: tick}\nsteps: []")
    coming = ok(api.get(f"/workflows/{name}/schedule", params={"after": "2020-06-01", "count": 2}))
    assert coming["items"] == ["2021-01-01T06:00:00Z", "2022-01-01T06:00:00Z"]
    for disposition in ("started", "duplicate"):
        done = ok(
            api.post(f"/workflows/{name}/backfill", json={"from": "2020-06-01", "to": "2021-06-01"}), 202
        )
        assert [receipt["disposition"] for receipt in done["items"]] == [disposition]


def cloud_event(name, id, **more):
    return {"specversion": "1.0", "type": name, "source": "/till", "id": id, **more}


def send_cloud(api, data, kind="application/cloudevents+json"):
    return api.post("/cloudevents", content=json.dumps(data), headers={"Content-Type": kind})


def test_cloud_events_come_in_every_mode(api, name):
    deploy(api, name, listens(name))
    one, other_source = cloud_event(name, "1", data={"n": BIG}), cloud_event(name, "1", source="/web")
    ok(send_cloud(api, one, "application/cloudevents+json; charset=utf-8"), 202)
    batch = ok(send_cloud(api, [one, other_source], "application/cloudevents-batch+json"), 202)["items"]
    assert [(each["id"], each["duplicate"]) for each in batch] == [("1", True), ("1", False)]
    expected = [one, other_source]
    for kind, body, data in [
        ("application/json", b"[1]", {"data": [1]}),
        ("text/plain", "é".encode(), {"data": "é"}),
        ("image/png", b"\xff\0", {"data_base64": "/wA="}),
    ]:
        headers = {f"ce-{k}": v for k, v in cloud_event(name, kind, subject="caf%C3%A9").items()}
        ok(api.post("/cloudevents", content=body, headers=headers | {"Content-Type": kind}), 202)
        expected.append(cloud_event(name, kind, subject="café", datacontenttype=kind, **data))
    wait_until(lambda: len(runs_of(api, name)) == len(expected))
    got = [settled(api, run["id"])["outputs"]["got"] for run in runs_of(api, name)]
    assert all(event in got for event in expected)


def test_a_cloud_event_reaches_a_serverless_workflow_that_listens(api, name):
    deploy(api, name, serverless({"listen": {"to": {"one": {"with": {"type": name}}}}}, name))
    run = reaches(api, start(api, name), "waiting")["id"]
    ok(send_cloud(api, cloud_event(name, "1", data={"n": BIG})), 202)
    assert settled(api, run)["outputs"] == [{"n": BIG}]


@pytest.mark.parametrize(
    "fault", [{"id": ""}, {"source": 3}, {"specversion": "0.3"}, {"time": "noon"}, {"Odd": 1}, {"type": " "}]
)
def test_one_bad_cloud_event_refuses_its_whole_batch(api, name, fault):
    good = cloud_event(name, "1")
    refused(send_cloud(api, [good, good | fault], "application/cloudevents-batch+json"), 422, "event.invalid")
    refused(send_cloud(api, good, "application/json"), 415, "request.media_type")
    assert not ok(send_cloud(api, good), 202)["items"][0]["duplicate"]


def test_a_signed_webhook_is_accepted_once_and_a_changed_or_old_one_never(api, sender, name):
    deploy(api, name, HOOKED)
    changed = signed(ODD) | {"content": ODD.replace(b"evt_1", b"evt_2")}
    refused(sender.post(f"/{name}", **changed), 401, "webhook.signature")
    refused(sender.post(f"/{name}", content=ODD), 401, "webhook.signature")
    refused(sender.post(f"/{name}", **signed(ODD, age_s=600)), 401, "webhook.timestamp")
    assert every_item(api, f"/workflows/{name}/events") == []
    first = ok(sender.post(f"/{name}", **signed(ODD)), 202)
    assert first["disposition"] == "started"
    assert ok(sender.post(f"/{name}/request", **signed(ODD, age_s=5)), 202) == first | {
        "disposition": "duplicate"
    }
    assert len(runs_of(api, name)) == 1
    run = settled(api, first["run"])
    assert run["outputs"] == {"body": {"id": "evt_1", "amount": BIG, "note": "caféé"}}
    assert (run["started_by"], "stripe-signature" in run["payload"]["headers"]) == ("webhook", False)


def test_a_webhook_is_filtered_before_it_is_checked(api, sender, name):
    config = "{only: {body.type: paid}, id: body.order, schema: Paid}"
    schema = "schemas: {Paid: {type: object, required: [cents], properties: {cents: {type: integer}}}}"
    deploy(api, name, HOOKED.replace("{}", config) + schema)

    def send(**body):
        return sender.post(f"/{name}", **signed(json.dumps(body).encode()))

    assert ok(send(type="other"), 202) == {"disposition": "suppressed", "run": None}
    assert "body.order" in refused(send(type="paid", cents=1), 422, "invocation.trigger")
    assert "cents" in refused(send(type="paid", order=1), 422, "invocation.trigger")
    told = [ok(send(type="paid", order=1, cents=cents), 202)["disposition"] for cents in (1, 2)]
    assert told == ["started", "duplicate"]


def test_a_stranger_cannot_tell_what_is_deployed(api, sender, name):
    deploy(api, name, listens(name))
    deploy(api, f"{name}old", HOOKED)
    ok(api.post(f"/workflows/{name}old/archive"))
    paths = (f"/{name}", f"/{name}/got", f"/{name}x", f"/{name}old")
    assert len({refused(sender.post(path, **signed(b"{}")), 404, "request.not_found") for path in paths}) == 1


def test_a_webhook_whose_secret_is_missing_asks_for_a_retry_and_tells_only_the_log(server, api, sender, name):
    deploy(api, name, HOOKED.replace("as: request", "as: request, connection: unset"))
    assert "SECRET" not in refused(sender.post(f"/{name}", **signed(b"{}")), 503, "server.unavailable")
    assert "NO_SUCH_HOOK_SECRET" in server.process.log()


def test_slack_gets_its_challenge_back_and_starts_nothing(api, sender, name):
    deploy(api, name, HOOKED.replace("as: request", "as: request, connection: slack_hooks"))
    body, at = b'{"type": "url_verification", "challenge": "<b>x"}', int(time.time())
    headers = {
        "X-Slack-Request-Timestamp": str(at),
        "X-Slack-Signature": "v0=" + mac(b"v0:%d:%s" % (at, body)),
    }
    response = sender.post(f"/{name}", content=body, headers=headers)
    assert (response.status_code, response.text) == (200, "<b>x")
    assert response.headers["content-type"].startswith("text/plain")
    assert runs_of(api, name) == []


def test_a_webhook_that_is_too_large_is_refused(api, sender, name):
    deploy(api, name, HOOKED)
    refused(sender.post(f"/{name}", **signed(b"x" * 200_001)), 413, "request.too_large")
    ok(sender.post(f"/{name}", **signed(b"x" * 200_000)), 202)
