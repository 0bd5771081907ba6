"""The server as a process: where it listens, its limits, an outage of Redis, and how it stops."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.server.support import CONFIG, HOOK_SECRET, WAITS, deploy, ok, refused, server_events, signed, start
from tests.support.deployment import Deployment
from tests.support.redis_server import RedisServer
from tests.support.server import Server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

HOOKED = "on: {webhook.received: {}, as: request}\nsteps: []"


@pytest.fixture
def own(tmp_path):
    """No worker runs, so nothing leaves a backlog."""
    config, env = CONFIG + "[limits]\nbacklog = 1\n", {"HOOK_SECRET": HOOK_SECRET}
    with (
        RedisServer(aof=True) as redis,
        Deployment(tmp_path, redis.url, config=config, env=env) as deployment,
    ):
        deployment.redis = redis
        yield deployment


def test_it_listens_on_loopback_and_stays_shut_while_there_is_no_key(own):
    with Server(own) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert "workfile keys create" in server.process.log()
        refused(server.api(None).get("/runs"), 401, "auth.key")
        port = server.url.rpartition(":")[2]
        assert own.json("serve", "--port", port)["error"]["code"] == "server.listen"
        assert own.json("serve", "--host", "", "--port", port)["error"]["code"] == "usage"


def test_rates_are_kept_apart_and_a_full_backlog_asks_the_sender_to_wait(own):
    with Server(own, "--key-rate", 3, "--hook-rate", 3) as server:
        api, sender = server.api(), server.client(None, prefix="/hooks")
        deploy(api, "hooked", HOOKED)
        ok(api.post("/workflows/hooked/pause"))
        limited = wait_until(lambda: (reply := api.get("/key")).status_code != 200 and reply)
        refused(limited, 429, "request.rate_limited")
        assert 1 <= int(limited.headers["retry-after"]) <= 20
        ok(server.api().get("/key"))
        forged = wait_until(lambda: (reply := sender.post("/hooked")).status_code != 401 and reply)
        refused(forged, 429, "request.rate_limited")
        assert ok(sender.post("/hooked", **signed(b"1")), 202)["disposition"] == "paused"
        full = sender.post("/hooked", **signed(b"2"))
        refused(full, 429, "trigger.backlog")
        assert "retry-after" in full.headers
        wait_until(lambda: "request.rate_limited" in sender.post("/hooked", **signed(b"1")).text)


def test_while_redis_is_away_nothing_is_accepted_and_afterwards_nothing_is_lost(own):
    with Server(own) as server:
        api, sender = server.api(), server.client(None, prefix="/hooks")
        deploy(api, "hooked", HOOKED)
        first = ok(sender.post("/hooked", **signed(b"1")), 202)
        own.redis.kill()
        for reply in (api.get("/runs"), sender.post("/hooked", **signed(b"2"))):
            # Neither has shown a key that could be checked, so neither learns where Redis is.
            assert own.session.store.address not in refused(reply, 503, "server.unavailable")
            assert "retry-after" in reply.headers
        own.redis.start()
        assert ok(sender.post("/hooked", **signed(b"1")), 202) == first | {"disposition": "duplicate"}
        assert ok(sender.post("/hooked", **signed(b"2")), 202)["disposition"] == "started"
        assert len(ok(api.get("/runs"))["items"]) == 2


def test_on_sigterm_it_ends_its_streams_and_finishes_its_requests(own):
    with Server(own) as server:
        api = server.api()
        deploy(api, "waits", WAITS)
        with (
            api.stream("GET", f"/runs/{start(api, 'waits')}/stream") as response,
            socket.create_connection(("127.0.0.1", api.base_url.port), timeout=60) as slow,
        ):
            events = server_events(response)
            next(events)
            head = "POST /api/v1/workflows/waits/runs HTTP/1.1\r\nHost: localhost\r\n"
            head += f"Authorization: {api.headers['authorization']}"
            slow.sendall(f"{head}\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode())
            assert b" 100 " in slow.recv(1000)
            server.process.signal(signal.SIGTERM)
            *_, (kind, _, data) = events
            assert (kind, data["error"]["code"]) == ("error", "server.stopping")
            slow.sendall(b"{}")
            assert b" 202 " in slow.recv(1000)
        assert server.process.wait() == 0
        assert "Traceback" not in server.process.log()


def test_without_the_extra_it_says_what_to_install_and_keys_still_work(own):
    def without_fastapi(*arguments):
        program = "import sys; sys.modules['fastapi'] = None; from workfile_celery.cli import main; main()"
        command = [sys.executable, "-c", program, *arguments]
        return subprocess.run(command, cwd=own.root, env=own.env, capture_output=True, text=True, check=False)

    done = without_fastapi("serve", "--port", "0")
    assert (done.returncode, "workfile-celery[server]" in done.stderr) == (2, True)
    assert without_fastapi("keys", "create", "--role", "viewer").stdout.startswith("wfk_")
