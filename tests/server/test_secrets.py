"""A sensitive value is in no reply and no log of the server, however it came and whatever went wrong."""

import base64
import json

from tests.server.support import HOOK_SECRET, deploy, ok, settled, signed
from tests.server.test_access import API_ROUTES, filled
from tests.support.deployment import Started

TOKEN = "s3cr3t/t0ken+7731"
LEAKS = """
inputs: {token: {type: string, required: true, sensitive: true, pattern: '^s3'}}
steps:
  - used: {bank.pay: {what: "{{ inputs.token }}"}}
  - login: {bank.login: {user: ann}}
  - leak:
      bank.blurt:
        url: "https://example.test/?key={{ url_encode(inputs.token) }}"
        header: "Basic {{ base64('me:' + inputs.token) }}"
        word: "{{ upper(inputs.token) + login.token }}"
"""


def assert_nowhere(server, replies, *more):
    places = [reply.text + str(reply.headers) for reply in replies] + [server.process.log()]
    for text in ("t0ken", base64.b64encode(f"me:{TOKEN}".encode()).decode()[:12], "90210", *more):
        assert [place for place in places if text.lower() in place.lower()] == []


def test_a_secret_in_a_url_a_header_an_exception_and_upper_case_is_in_no_reply(server, api, name):
    deploy(api, name, LEAKS)
    body, key = {"inputs": {"token": TOKEN}}, {"Idempotency-Key": "once"}
    replies = [api.post(f"/workflows/{name}/runs", json=body, headers=key) for _ in range(2)]
    run = settled(api, replies[0].json()["id"])
    assert Started(server.deployment, run["id"], name).ledger() == [TOKEN]
    assert (run["inputs"], "[withheld]" in run["error"]["message"]) == ({"token": {"$withheld": True}}, True)
    paths = [filled(path, name=name, run=run["id"]) for method, path in API_ROUTES if method == "GET"]
    replies += [api.get(path) for path in [*paths, f"/runs/{run['id']}?why=true"]]
    against = {"source": LEAKS.replace('what: "', 'what: "other ')}
    replies += [
        api.post(f"/runs/{run['id']}/replay", json={"against": against}),
        api.post(f"/runs/{run['id']}/retry", json=body | {"preview": True}),
        api.post("/bulk/retry", json=body | {"workflow": name}),
        api.get(f"{server.url}/metrics"),
    ]
    assert_nowhere(server, replies, api.headers["authorization"][-64:])


def test_a_refusal_does_not_quote_a_secret(server, api, name):
    deploy(api, name, LEAKS)
    bodies = [
        json.dumps({"inputs": {"token": f"x{TOKEN}"}}),
        json.dumps({"inputs": {"token": [TOKEN]}}),
        json.dumps({"inputs": {"tokin": TOKEN}}),
        json.dumps({"inputs": TOKEN}),
        json.dumps({"token": TOKEN}),
        json.dumps({"dry_run": TOKEN}),
        json.dumps({"inputs": {"token": TOKEN}})[:-1],
    ]
    replies = [api.post(f"/workflows/{name}/runs", content=body) for body in bodies]
    replies += [api.get("/runs", params={"key": TOKEN}), api.get("/runs", headers={"Authorization": TOKEN})]
    assert all(reply.is_client_error for reply in replies)
    assert_nowhere(server, replies)


def test_a_webhook_keeps_no_credential_and_no_sensitive_member(server, api, name):
    deploy(
        api,
        name,
        """
        on: {webhook.received: {schema: Card}, as: request}
        schemas: {Card: {type: object, required: [pin], properties: {pin: {type: string, sensitive: true}}}}
        steps: [{used: {bank.pay: {what: "{{ request.body.pin }}"}}}]
        """,
    )
    request = signed(json.dumps({"pin": TOKEN}).encode())
    request["headers"] |= {"Authorization": f"Basic {TOKEN}", "X-Api-Key": TOKEN}
    sender = server.client(None)
    run = ok(sender.post(f"/hooks/{name}", params={"token": TOKEN}, **request), 202)["run"]
    assert settled(api, run)["status"] == "succeeded"
    assert Started(server.deployment, run, name).ledger() == [TOKEN]
    replies = [
        api.get(path) for path in (f"/runs/{run}", f"/runs/{run}/history", f"/workflows/{name}/events")
    ]
    replies.append(sender.post(f"/hooks/{name}", params={"key": TOKEN}, content=TOKEN))
    assert_nowhere(server, replies, HOOK_SECRET, request["headers"]["Stripe-Signature"][-64:])
