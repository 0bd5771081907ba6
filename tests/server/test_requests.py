"""What is refused before any operation sees it, and the limits on a caller."""

import asyncio
from contextlib import ExitStack

import httpx
import pytest

from tests.server.support import ECHO, WAITS, deploy, listens, ok, refused, settled, start
from tests.support.waiting import wait_until
from workfile_celery.server import envelope
from workfile_celery.server.app import create_app
from workfile_celery.server.rates import RateLimited, RateLimiter


@pytest.fixture(scope="module")
def echoes(api):
    deploy(api, "echoes", ECHO)
    return settled(api, start(api, "echoes"))["id"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"inputs": ', "line 1, column 12"),
        (b'{"inputs": {"value": 1, "value": 2}}', "duplicate key"),
        (b'{"inputs": {"value": NaN}}', "NaN"),
        (b'{"inputs": {"value": 1e999}}', "infinite"),
        (b'{"inputs": {"value": "\\ud800"}}', "surrogate"),
        (b'{"inputs": {"value": "\xff"}}', "UTF-8"),
        (b'{"inputs": {"value": %s}}' % (b"9" * 5000), "digits"),
        (b"[" * 100_000, "deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_json_cannot_hold_exactly_is_refused(api, echoes, body, cause):
    assert cause in refused(api.post("/workflows/echoes/runs", content=body), 400, "request.malformed")


@pytest.mark.parametrize("depth", [101, 400, 900])
def test_a_deep_value_is_refused_by_every_route_that_takes_one(api, echoes, name, depth):
    deep = "[" * depth + "]" * depth
    deploy(api, name, listens(name))
    for path, body in [
        ("/workflows/echoes/runs", f'{{"inputs": {{"value": {deep}}}}}'),
        (f"/workflows/{name}/runs", f'{{"payload": {deep}}}'),
        (f"/workflows/{name}/events", f'{{"payload": {deep}}}'),
        ("/events", f'{{"name": "deep", "payload": {deep}}}'),
    ]:
        assert api.post(path, content=body, headers={"Idempotency-Key": name}).status_code in (400, 422)


@pytest.mark.parametrize(
    ("body", "place"), [({"input": {}}, "body.input"), ({"dry_run": "yes"}, "body.dry_run"), ([], "body")]
)
def test_a_misspelt_or_mistyped_member_is_named(api, echoes, body, place):
    assert refused(api.post("/workflows/echoes/runs", json=body), 422, "request.invalid").startswith(place)


def test_the_framework_refuses_in_the_same_shape(api, echoes):
    refused(api.get("/nothing"), 404, "request.not_found")
    refused(api.patch("/runs"), 405, "request.method")
    refused(api.get("/runs?limit=0"), 422, "request.invalid")
    assert "status" in refused(api.get("/runs?state=held"), 422, "request.invalid")
    for path in ("/runs", "/workflows", f"/runs/{echoes}/history"):
        refused(api.get(path, params={"cursor": "é"}), 422, "request.invalid")
    refused(api.get(f"/runs/{echoes}:journal"), 404, "run.not_found")


def test_a_repeated_filter_is_refused_rather_than_half_applied(api):
    assert "status" in refused(api.get("/runs?status=held&status=failed"), 422, "request.invalid")


def test_a_condition_that_a_change_would_not_heed_is_refused(api, name):
    body = {"workflows": [{"name": name, "source": ECHO}]}
    assert "If-Match" in refused(
        api.post("/deployments", json=body, headers={"If-Match": '"7"'}), 422, "request.invalid"
    )
    refused(api.get(f"/workflows/{name}"), 404, "workflow.not_found")
    deploy(api, name, ECHO)
    refused(api.post(f"/workflows/{name}/pause", headers={"If-None-Match": "*"}), 422, "request.invalid")
    assert ok(api.get(f"/workflows/{name}", headers={"If-None-Match": '"0"'}))["state"] == "active"


def test_health_answers_the_head_that_uptime_monitors_send(server):
    assert server.client(None).head("/healthz").status_code == 200


def test_a_large_body_is_refused_whether_or_not_it_says_its_length(api):
    refused(api.post("/validate", content=b" " * 200_001), 413, "request.too_large")
    refused(api.post("/validate", content=(b" " * 50_001 for _ in range(4))), 413, "request.too_large")


@pytest.mark.slow
def test_a_body_that_stops_coming_is_given_up(server, api, monkeypatch):
    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    async def send():
        transport = httpx.ASGITransport(create_app(server.deployment.session))
        async with httpx.AsyncClient(transport=transport, base_url=api.base_url, headers=api.headers) as own:
            return await own.post("/validate", content=stalling())

    monkeypatch.setattr(envelope, "_LONGEST_SILENCE_S", 0.05)
    refused(asyncio.run(send()), 408, "request.timeout")


def test_a_rate_refills_evenly_and_each_caller_has_their_own():
    now = 0
    limiter = RateLimiter(6, lambda: now)
    for _ in range(6):
        limiter.take("a")
    with pytest.raises(RateLimited) as refusal:
        limiter.take("a")
    assert refusal.value.retry_after_s == 10
    limiter.take("b")
    for now, allowed in [(10, 1), (9000, 6)]:  # noqa: B007
        for _ in range(allowed):
            limiter.take("a")
        with pytest.raises(RateLimited):
            limiter.take("a")


@pytest.mark.slow
def test_a_key_holds_only_so_many_streams_and_gets_them_back(server, api, name):
    deploy(api, name, WAITS)
    path, viewer = f"/runs/{start(api, name)}", server.api("viewer")
    with ExitStack() as streams:
        for _ in range(100):
            assert streams.enter_context(viewer.stream("GET", f"{path}/stream")).status_code == 200
        refused(viewer.get(f"{path}/stream"), 429, "request.rate_limited")
        refused(viewer.get(f"{path}?wait=1"), 429, "request.rate_limited")
        ok(viewer.get(path))
    wait_until(lambda: viewer.get(f"{path}?wait=1").status_code == 200)
