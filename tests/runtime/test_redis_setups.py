"""Redis as production has it: passwords, ACL users and TLS."""

import subprocess
import sys
from urllib.parse import quote

import pytest

from tests.client.support import client_of
from tests.support.deployment import Deployment
from tests.support.fleet import Process
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_until
from workfile_celery import WorkfileError

pytestmark = pytest.mark.slow

PASSWORD = "p@ss/w:rd#1;x"
EVERYTHING = """
    steps:
      - a: {bank.pay: {what: a}}
      - pause: {wf.wait: {for: 10ms}}
      - w: {wf.wait_for: {event.received: {name: e}}, steps: [{e: {event.emit: {name: e}}}]}
"""


def assert_a_run_works(own):
    processes = [own.start_worker(concurrency=1), own.start_beat()]
    done = own.cli("run", own.write(EVERYTHING))
    assert done.returncode == 0, done.stderr
    with client_of(own, "one loop") as client:
        assert client.start(own.write(EVERYTHING)).result(60) == {}
    assert all(process.alive() for process in processes)
    shown = done.stderr + "".join(process.log() for process in processes)
    assert PASSWORD not in shown
    assert quote(PASSWORD, safe="") not in shown


def test_a_password_with_awkward_characters(tmp_path):
    with RedisServer("--requirepass", PASSWORD) as redis:
        with Deployment(tmp_path, f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{redis.port}/3") as own:
            assert_a_run_works(own)
            done = own.cli("runs", env={"WORKFILE_REDIS_URL": f"redis://:mistyped@127.0.0.1:{redis.port}"})
        assert (done.returncode, "refused the credentials" in done.stderr) == (2, True)
        assert "mistyped" not in done.stderr


@pytest.mark.parametrize("info", [["+info"], []])
def test_an_acl_user_confined_to_the_namespace(tmp_path, info):
    with (
        RedisServer() as redis,
        Deployment(tmp_path, f"redis://flows:{quote(PASSWORD, safe='')}@127.0.0.1:{redis.port}") as own,
    ):
        admin, ns = redis.client(), own.namespace
        rules = [f"~{ns}:*", f"&{ns}:*", f"&{ns}:celery:/0.celery.pidbox", "+@all", "-@dangerous", *info]
        admin.execute_command("ACL", "SETUSER", "flows", "on", f">{PASSWORD}", *rules)
        admin.execute_command("ACL", "SETUSER", "default", "off")
        command = [sys.executable, "-m", "celery", "-A", "workfile_celery", "worker", "-c", "1", "-l", "info"]
        own.processes.append(celery := Process(command, own.root, own.env, tmp_path / "celery.log"))
        wait_until(lambda: " ready." in celery.log())
        assert_a_run_works(own)
        assert {entry["object"] for entry in admin.acl_log()} == (set() if info else {"info"})


@pytest.mark.parametrize("command", ["copy", "rename"])
def test_a_run_ends_whole_where_its_journal_may_not_be_shrunk(tmp_path, command):
    with RedisServer() as redis, Deployment(tmp_path, redis.url) as own:
        redis.client().execute_command("ACL", "SETUSER", "default", f"-{command}")
        run = own.launch("steps: []")
        assert run.outputs() == {}
        assert [key for key in own.stored_keys() if "copy" in key] == []


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem {names}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


def test_tls_checks_the_certificate_and_the_host(tmp_path, certificate):
    cert, key = certificate
    port = free_port()
    tls = (
        "--tls-port",
        str(port),
        "--tls-cert-file",
        cert,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    )
    url = f"rediss://localhost:{port}/0?ssl_ca_certs={cert}"
    with RedisServer(*tls), Deployment(tmp_path, url) as own:
        assert_a_run_works(own)
        for untrusted in (url.partition("?")[0], url.replace("localhost", "127.0.0.1")):
            done = own.cli("runs", env={"WORKFILE_REDIS_URL": untrusted})
            assert (done.returncode, "certificate verify failed" in done.stderr) == (2, True)
            with (
                client_of(own, "one loop", untrusted) as client,
                pytest.raises(WorkfileError, match="certificate verify failed"),
            ):
                client.runs()
    celerys = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=CERT_NONE"
    with RedisServer(*tls), Deployment(tmp_path, celerys) as own:
        assert_a_run_works(own)


def test_an_idle_worker_stops_though_redis_is_silent(tmp_path):
    with RedisServer() as redis, Deployment(tmp_path, redis.url) as own:
        worker = own.start_worker(concurrency=1)
        own.launch("steps: [{a: {bank.pay: {what: a}}}]").outputs()
        redis.freeze()
        assert worker.terminate(timeout=60) == 0


def test_a_worker_notices_that_redis_lost_the_end_of_a_journal_that_it_had_cached(own):
    own.start_worker(concurrency=1)
    own.start_beat()
    run = own.launch(
        """
        steps:
          - w: {wf.wait_for: {event.received: {name: choice}}}
          - a: {bank.look: {what: "{{ w.event }}"}}
          - end: {wf.wait_for: {event.received: {name: end}}}
        outputs: {a: "{{ a }}"}
        """
    )
    redis = own.session.store.redis
    ours = lambda: [key for key in redis.scan_iter(f"{own.namespace}:*") if b":celery:" not in key]  # noqa: E731
    replica = {key: redis.dump(key) for key in ours()}
    own.emit("choice", "lost")
    wait_until(lambda: run.outcomes().get("a"))
    with redis.pipeline() as failover:
        failover.delete(*ours())
        for key, value in replica.items():
            failover.restore(key, 0, value)
        failover.execute()
    own.emit("choice", "kept")
    own.emit("end")
    assert run.outputs() == {"a": "kept"}
