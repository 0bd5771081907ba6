"""Large values on real workers: in a folder and in S3, through outages, and without the variable."""

import asyncio
import socket
import sys
import threading
import urllib.request
from contextlib import closing

import fsspec
import pytest

from tests.store.blobs.support import THRESHOLD, blobs_under, large
from tests.support.archiving import Archiving
from tests.support.deployment import Deployment, Started
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from workfile_celery import AsyncClient, WorkfileError, archive
from workfile_celery.client import exporting, retries, waiting
from workfile_celery.doctor.blobs import check_blobs
from workfile_celery.runtime import views
from workfile_celery.runtime.retrying import RetryRequest
from workfile_celery.store.blobs.folder import Folder
from workfile_celery.store.blobs.sweeping import Sweeper
from workfile_celery.store.store import Store

pytestmark = pytest.mark.slow

TEXT, PIN = large("text"), large("pin")
EVERYTHING = """
inputs:
  text: {type: string, required: true}
  pin: {type: string, sensitive: true, required: true}
steps:
  - first: {bank.echo: {value: {text: "{{ inputs.text }}", n: 1}}}
  - each:
      wf.for_each: "{{ range(25) }}"
      as: n
      concurrency: 1
      steps:
        - page: {bank.text: {length: "{{ 3000 + n }}"}}
  - numbers: "{{ range(2000) }}"
  - hidden: {bank.look: {what: "{{ inputs.pin }}"}}
  - child: {wf.call: ./child.yaml, with: {text: "{{ inputs.text + '!' }}"}}
  - news: {wf.wait_for: {event.received: {name: news}}, lookback: 1h}
outputs:
  first: "{{ first }}"
  lengths: "{{ each.iterations.map(i, len(i.page)) }}"
  numbers: "{{ numbers }}"
  hidden: "{{ hidden }}"
  child: "{{ child.text }}"
  news: "{{ news.event }}"
"""
CHILD = "inputs: {text: {type: string, required: true}}\nsteps: []\noutputs: {text: '{{ inputs.text }}'}"
GATED = """
inputs: {text: {type: string, required: true}}
steps:
  - gate: {bank.look: {what: gate, gate: go}}
  - pay: {bank.pay: {what: "{{ inputs.text }}"}}
outputs: {paid: "{{ pay.id }}"}
"""
NO_BLOBS = {"WORKFILE_BLOB_URL": None}


def with_blobs(url, **more):
    return {"WORKFILE_BLOB_URL": str(url), "WORKFILE_BLOB_THRESHOLD": str(THRESHOLD), **more}


def journals(deployment):
    redis = deployment.session.store.redis
    return repr([redis.xrange(key) for key in redis.scan_iter(f"{deployment.namespace}:run:*:journal")])


def findings(deployment):
    return [(f.status, f.message) for f in check_blobs(deployment.session.store, is_embedded=False)]


def run_everything(deployment):
    deployment.write(CHILD, "child")
    deployment.emit("news", {"text": large("news")})
    run = deployment.launch(EVERYTHING, "everything", inputs={"text": TEXT, "pin": PIN})
    deployment.start_worker()
    run.outputs()
    return run


def told(deployment, run):
    """What `show`, `history` and `export` give, apart from times and ids."""
    record = exporting.record_of(deployment.session, run.id, with_history=True)
    fields = ("type", "path", "inputs", "input", "value", "outputs", "event", "bindings")
    lines = [{name: line.get(name) for name in fields} for line in record["history"]]
    return record["inputs"], record["outputs"], [(step.path, step.outcome) for step in record["steps"]], lines


def test_a_workflow_does_not_notice_the_blob_store(tmp_path, redis_server):
    for name in ("with", "without"):
        (tmp_path / name).mkdir()
    with Deployment(tmp_path / "without", redis_server.url) as plain:
        expected = told(plain, run_everything(plain))
    with Archiving(tmp_path / "with", redis_server.url, env=with_blobs(tmp_path / "blobs")) as deployment:
        run = run_everything(deployment)
        assert told(deployment, run) == expected
        assert run.ledger() == [PIN]
        stored = journals(deployment)
        assert not any(text in stored for text in (TEXT[:99], PIN[:99], "x" * 3000, large("news")[:99]))
        assert not any(PIN[:99].encode() in path.read_bytes() for path in blobs_under(tmp_path / "blobs"))
        assert deployment.json("show", run.id)["outputs"] == expected[1]

        store = deployment.session.store
        names = store.blobs.ledger.of_run(run.id)
        assert deployment.move() == 2
        removal = Sweeper(store, archive.attach(store).blobs_in_use).remove_now(names)
        assert removal.removed == sum(name.startswith("e") for name in names) > 0
        assert told(deployment, run) == expected
        assert run.outputs() == expected[1]


def test_a_retry_reuses_a_large_result(tmp_path, redis_server):
    flow = """
    inputs: {text: {type: string, required: true}, fails: {type: bool, required: true}}
    steps:
      - pay: {bank.pay: {what: "{{ inputs.text }}"}}
      - check: {wf.fail: not.yet, details: "{{ pay }}", when: inputs.fails}
    outputs: {paid: "{{ pay.id }}"}
    """
    with Deployment(tmp_path, redis_server.url, env=with_blobs(tmp_path / "blobs")) as deployment:
        deployment.start_worker()
        first = deployment.launch(flow, "flow", inputs={"text": TEXT, "fails": True})
        assert first.ended().error["details"] == {"id": TEXT}
        retried = retries.retry(deployment.session, first.id, RetryRequest(inputs={"fails": False}))
        assert Started(deployment, retried.run, "flow").outputs() == {"paid": TEXT}
        assert first.ledger() == [TEXT]
        assert len(blobs_under(tmp_path / "blobs")) == 1


def test_a_value_that_no_expression_needs_is_never_read(tmp_path, redis_server):
    flow = """
    inputs: {text: {type: string, required: true}, n: int}
    steps:
      - page: {bank.text: {length: 5000}}
      - done: {wf.wait_for: {event.received: {name: done}}}
      - last: {bank.echo: {value: "{{ inputs.n }}"}}
    outputs: {last: "{{ last }}"}
    """
    with Deployment(tmp_path, redis_server.url, env=with_blobs(tmp_path / "blobs")) as deployment:
        first = deployment.start_worker()
        run = deployment.launch(flow, inputs={"text": TEXT, "n": 7})
        run.until("waiting")
        first.kill()
        assert len(blobs_under(tmp_path / "blobs")) == 2
        deployment.start_worker(env=NO_BLOBS)
        deployment.start_beat()
        deployment.emit("done")
        assert run.outputs() == {"last": 7}


def test_a_worker_without_the_variable_leaves_the_run_for_one_that_has_it(tmp_path, redis_server):
    flow = """
    inputs: {text: {type: string, required: true}}
    steps: [{pay: {bank.pay: {what: "{{ inputs.text }}"}}}]
    """
    with Deployment(tmp_path, redis_server.url, env=with_blobs(tmp_path / "blobs")) as deployment:
        run = deployment.launch(flow, inputs={"text": TEXT})
        deployment.start_beat()
        lacking = deployment.start_worker(env=NO_BLOBS)
        wait_until(lambda: "WORKFILE_BLOB_URL" in (run.view().note or ""), what="the note")
        store = deployment.session.store
        resends = lambda: int(store.redis.hget(store.keys("run", run.id), "resends") or 0)  # noqa: E731
        wait_until(lambda: resends() >= 4, what="several more tries")
        assert run.ledger() == [] and len(run.history()) < 20
        with closing(Store(redis_server.url, deployment.namespace)) as without:
            assert [finding.status for finding in check_blobs(without, is_embedded=False)] == ["fault"]
        lacking.terminate()
        deployment.start_worker()
        run.outputs()
        assert run.ledger() == [TEXT]


@pytest.fixture(scope="module")
def moto_port():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")).close()
    yield port
    server.stop()


def reach_s3(monkeypatch, port):
    """With credentials and an endpoint, no library looks for either elsewhere."""
    for name, value in {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)


@pytest.fixture
def on_s3(tmp_path, redis_server, moto_port, monkeypatch):
    with Proxy(moto_port) as proxy, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        reach_s3(monkeypatch, proxy.port)
        # The usual lease, since a gevent worker renews none while it imports the S3 driver.
        env = with_blobs("s3://bucket/blobs")
        with Deployment(tmp_path, redis_server.url, lease_ms=15_000, env=env) as deployment:
            deployment.go_away = lambda: (proxy.point_at(closed.getsockname()[1]), proxy.cut())
            deployment.hang = lambda: (closed.listen(), deployment.go_away())
            deployment.come_back = lambda: proxy.point_at(moto_port)
            yield deployment


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_stream_goes_to_s3_in_parts_and_is_deleted_there(on_s3, sensitive):
    store, content = on_s3.session.store, large("a file", 1_000_000).encode()
    with store.blobs.writer("a-run-that-has-gone", sensitive) as writer:
        for _ in range(18):
            writer.write(content)
    with store.blobs.open(writer.key) as stream:
        assert stream.read() == content * 18
    assert list(store.blobs.sealed_names()) == [writer.key] * sensitive
    assert Sweeper(store, None).remove_now([writer.key]) == (1, 0)
    with pytest.raises(WorkfileError, match="is not in the blob store"):
        store.blobs.size(writer.key)


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_run_waits_out_an_outage_of_s3(on_s3, pool):
    run = on_s3.launch(GATED, inputs={"text": TEXT})
    assert TEXT[:99] not in journals(on_s3)
    on_s3.start_beat()
    on_s3.start_program(
        sys.executable, "-m", "celery", "-A", "workfile_celery", "worker", "-c", 2, "-P", pool
    )
    run.reaches("gate")
    on_s3.go_away()
    run.open_gate("go")
    store = on_s3.session.store
    wait_until(lambda: "blob store" in (views.summary(store, run.id).note or ""), what="the note")
    [(status, message)] = findings(on_s3)
    assert status == "fault" and "runs that need a blob wait" in message
    assert run.ledger() == ["gate"]
    on_s3.come_back()
    wait_until(lambda: findings(on_s3)[0][0] == "ok", what="the blob store")
    assert run.outputs() == {"paid": TEXT}
    assert run.ledger() == ["gate", TEXT]


def test_a_result_that_comes_in_an_outage_stays_in_redis(on_s3):
    on_s3.start_worker()
    on_s3.go_away()
    run = on_s3.launch("steps: [{page: {bank.text: {length: 5000}}}]\noutputs: {page: '{{ page }}'}")
    assert run.outputs() == {"page": "x" * 5000}
    on_s3.come_back()
    wait_until(lambda: findings(on_s3)[0][0] == "ok", what="the blob store")
    assert "A process could not store a value" in findings(on_s3)[1][1]


def test_in_an_outage_runs_are_listed_and_a_result_is_waited_for(on_s3):
    run = on_s3.launch(CHILD, inputs={"text": TEXT})
    on_s3.go_away()
    [listed] = views.list_runs(on_s3.session.store, None, None)
    assert (listed.status, listed.outputs) == ("succeeded", None) and "blob store" in listed.note
    with pytest.raises(WorkfileError) as raised:
        waiting.wait_for(on_s3.session, run.id, 0.1, until_held=False)
    assert raised.value.code == "blob.unreachable"
    threading.Timer(0.5, on_s3.come_back).start()
    assert waiting.wait_for(on_s3.session, run.id, 40, until_held=False).outputs == {"text": TEXT}


def test_a_store_that_hangs_is_given_up_on_and_left_alone(on_s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"read_timeout": 0.5}})
    blobs = on_s3.session.store.blobs
    on_s3.hang()
    assert on_s3.launch(CHILD, inputs={"text": TEXT}).outputs() == {"text": TEXT}
    monkeypatch.setattr(blobs.folder, "write", lambda *_: pytest.fail("It was tried again at once."))
    with pytest.raises(WorkfileError, match=r"(?i)timeout"):
        blobs.put(b"content", "0a", sensitive=False)


def test_an_async_client_stores_and_waits_without_holding_up_its_loop(on_s3, monkeypatch):
    for name in [name for name in on_s3.env if name.startswith("WORKFILE_")]:
        monkeypatch.setenv(name, on_s3.env[name])
    monkeypatch.chdir(on_s3.root)
    threads, call = set(), Folder._call
    monkeypatch.setattr(
        Folder, "_call", lambda *a, **k: (threads.add(threading.current_thread()), call(*a, **k))[1]
    )

    async def main():
        async with AsyncClient() as client:
            run = await client.start(on_s3.write(CHILD), {"text": TEXT})
            on_s3.go_away()
            asyncio.get_running_loop().call_later(0.5, on_s3.come_back)
            return await run.result(timeout=40)

    assert asyncio.run(main()) == {"text": TEXT}
    assert threads and threading.current_thread() not in threads


def test_a_beat_deletes_the_blob_of_a_run_whose_retention_is_over(tmp_path, redis_server):
    config, folder = '[retention]\nsucceeded = "1s"\n', tmp_path / "blobs"
    with Deployment(tmp_path, redis_server.url, config=config, env=with_blobs(folder)) as deployment:
        deployment.launch(CHILD, inputs={"text": TEXT})
        assert len(blobs_under(folder)) == 1
        deployment.start_beat()
        wait_until(lambda: not blobs_under(folder), 60, "the blob to go")
