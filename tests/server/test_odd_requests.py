"""Requests that are right but for one member. They get past the checks at which made-up ones stop."""

import copy
import json
import random

import pytest

from tests.server.support import DOUBTS, ECHO, WAITS, deploy, listens, ok, reaches, serverless, settled, start

pytestmark = pytest.mark.slow

ODD_TEXTS = [
    "",
    " ",
    "\0",
    "a:b|c",
    "*",
    "é" * 3000,
    "(run)",
    "0000-01-01",
    "9999-12-31T23:59:59Z",
    "9" * 40 + "d",
]
ODD = [*ODD_TEXTS, None, -1, 0, 10**30, 1e308, True, [], [""], {}, {"": ""}, {"$withheld": True}]


def assert_handled(response):
    assert response.status_code < 500, (response.request.url, response.request.content[:2000], response.text)
    assert response.is_success or list(response.json()) == ["error"]


def test_no_odd_member_or_parameter_fails_the_server(api, name):
    sources = {"echo": ECHO, "held": DOUBTS, "waits": WAITS, "hears": listens(name)}
    sources |= {"fails": "steps: [{no: {wf.fail: order.late}}]"}
    sources |= {"ticks": "on: {schedule.cron: {cron: '0 0 1 1 *'}, as: tick}\nsteps: []"}
    for part, source in sources.items():
        deploy(api, name + part, source)
    held, failed = (settled(api, start(api, name + part))["id"] for part in ("held", "fails"))
    waiting = reaches(api, start(api, name + "waits"), "waiting")["id"]
    at = f"/workflows/{name}"
    filters = {"workflow": name + "fails", "code": "*", "step": "*", "since": "1h", "until": "0s"}
    posts = {
        f"{at}echo/runs": {"inputs": {}, "dry_run": True},
        f"{at}hears/runs": {"payload": 1, "entry": "got"},
        f"{at}hears/events": {"payload": 1, "entry": "got", "id": "1"},
        f"{at}hears/events/batch": {"events": [], "entry": "got"},
        f"{at}ticks/backfill": {"from": "2020-01-02", "to": "2020-01-03", "entry": "tick"},
        f"{at}echo/rollback": {"to": 1},
        "/validate": {"source": ECHO, "name": "a", "files": {}},
        "/events": {"name": name + "unheard", "payload": 1, "id": "1"},
        f"/runs/{waiting}/events": {"name": "other", "payload": 1, "id": "1", "step": None, "digest": None},
        f"/runs/{held}/resolve": {"path": "pay", "how": "value", "value": 1, "hold": None},
        f"/runs/{failed}/retry": {"from": [], "against": 1, "inputs": {}, "payload": None, "preview": True},
        f"/runs/{failed}/replay": {"against": 1},
        "/bulk/retry": filters | {"from": [], "inputs": {}},
    }
    for path, body in posts.items():
        for member in body:
            for odd in ODD:
                assert_handled(api.post(path, json=body | {member: odd}))
    gets = {
        "/runs": filters | {"cursor": "MHxh"},
        f"{at}ticks/schedule": {"after": "2020-01-01", "entry": "tick", "count": 3},
        f"{at}hears/events": {"id": "1", "cursor": "MHxh"},
    }
    for path, query in gets.items():
        for parameter in query:
            for odd in ODD_TEXTS:
                assert_handled(api.get(path, params=query | {parameter: odd}))
    for first in range(30):
        assert_handled(api.get(f"/runs/{held}/history", params={"cursor": f"{first}-0"}))


def places_in(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from places_in(member)


@pytest.mark.parametrize(
    "source",
    [ECHO, WAITS, listens("odd"), serverless({"set": "${ 1 + 1 }"})],
    ids=["echo", "waits", "on", "jq"],
)
def test_no_edit_of_a_plan_fails_the_server(api, name, source):
    plan = ok(api.post("/plan", json={"source": source}))["plan"]
    random_ = random.Random(1)
    for _ in range(100):
        edited = copy.deepcopy(plan)
        holder, key = random_.choice(list(places_in(edited)))
        holder[key] = random_.choice(ODD + ODD_TEXTS if isinstance(holder[key], str) else ODD)
        assert_handled(api.post("/runs", json={"source": json.dumps(edited), "dry_run": True}))
