"""Files on real workers: from every caller, between runs, and out again."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.connectors.server import Send
from tests.connectors.server import Server as Remote
from tests.support.deployment import Deployment, Started
from tests.support.paths import CHECKOUT
from tests.support.server import Server
from workfile_celery import AsyncClient, Client, WorkfileError
from workfile_celery.plan.typed import FileText

pytestmark = pytest.mark.slow

CONFIG = """
[connections.disk]
connector = "files"
folder = "."
[connections.data]
connector = "sql"
url = "sqlite:///data.db"
"""
COPY = """
inputs: {doc: {type: file, required: true}, more: {type: "list[file]", default: []}}
steps:
  - written: {files.write: {path: "out/{{ run.id }}", content: "{{ inputs.doc }}"}}
  - copy: {files.fetch: {path: "{{ written.path }}", name: "copy of {{ inputs.doc.name }}"}}
outputs: {copy: "{{ copy.file }}", more: "{{ inputs.more }}"}
"""
MARKER = b"a line that no store may hold in the clear\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server):
    root = tmp_path_factory.mktemp("files")
    env = {"WORKFILE_BLOB_URL": str(root / "blobs")}
    with Deployment(root, redis_server.url, 10_000, CONFIG, env) as site:
        site.start_worker()
        site.start_beat()
        assert site.cli("deploy", site.write(COPY, "copy")).returncode == 0
        yield site


@pytest.fixture(scope="module")
def served(site):
    with Server(site) as server:
        yield server


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.chdir(site.root)
    for name, value in site.env.items():
        if name.startswith("WORKFILE_"):
            monkeypatch.setenv(name, value)
    with Client() as client:
        yield client


def test_the_command_line_takes_paths_and_saves_outputs(site):
    (site.root / "a b.txt").write_bytes(MARKER)
    run = site.json("run", "copy", "-i", "doc=a b.txt", "-i", "more=@a b.txt", "-i", "more=-", input="piped")
    assert run["outputs"]["copy"].startswith(f"copy of a b.txt (text/plain, {len(MARKER)} bytes, ")
    assert "Name one of: copy, more.0, more.1." in site.cli("download", run["id"]).stderr
    assert site.cli("download", run["id"], "more.1", "--to", "-").stdout == "piped"
    assert site.cli("download", run["id"], "copy").returncode == 0
    assert (site.root / "copy of a b.txt").read_bytes() == MARKER
    assert "exists" in site.cli("download", run["id"], "copy").stderr
    assert "none.txt: No such file" in site.cli("run", "copy.yaml", "-i", "doc=none.txt").stderr
    assert site.cli("replay", run["id"]).returncode == 0
    recorded = site.cli("test", "--from-run", run["id"], "copy.yaml")
    assert recorded.returncode == 0, recorded.stdout
    blobs = [path.read_bytes() for path in (site.root / "blobs").rglob("*") if path.is_file()]
    assert blobs and not any(MARKER in blob for blob in blobs)


def test_a_run_is_retried_with_another_file(site):
    flow = site.write("""
        inputs: {doc: {type: file, required: true}}
        steps: [{read: {files.read_jsonl: {path: "{{ inputs.doc }}"}}}]
        outputs: {rows: "{{ read.rows }}"}
    """)
    failed = site.json("run", flow, "-i", "doc=-", input="one")
    assert failed["error"]["code"] == "files.format"
    assert site.json("retry", failed["id"], "-i", "doc=-", input="1")["outputs"] == {"rows": [1]}


def test_clients_upload_and_download_and_a_repeat_finds_its_run(site, client):
    run = client.start("copy", {"doc": client.upload(MARKER, name="a.txt")}, idempotency_key="k")
    assert client.read_file(run.result(40)["copy"]) == MARKER
    assert (
        client.start("copy", {"doc": client.upload(MARKER, name="a.txt")}, idempotency_key="k").id == run.id
    )
    with pytest.raises(WorkfileError, match="other inputs"):
        client.start("copy", {"doc": client.upload(MARKER.upper(), name="a.txt")}, idempotency_key="k")

    async def in_a_loop():
        async with AsyncClient() as other:
            started = await other.start("copy", {"doc": await other.upload(MARKER * 200_000)})
            return await other.read_file((await started.result(40))["copy"])

    assert asyncio.run(in_a_loop()) == MARKER * 200_000


def test_a_file_goes_to_a_child_and_through_an_event(site, client):
    site.write(COPY, "inner")
    run = site.launch("""
        steps:
          - sent: {wf.wait_for: {event.received: {name: scanned}}}
          - child: {wf.call: ./inner.yaml, with: {doc: "{{ sent.event.doc }}"}}
          - read: {files.read: {path: "{{ child.copy }}"}}
        outputs: {text: "{{ read.content }}"}
    """)
    run.until("waiting")
    client.emit("scanned", {"doc": client.upload(b"scan")}, run=run.id)
    assert run.outputs() == {"text": "scan"}


def test_the_api_takes_only_a_keys_own_uploads(site, served):
    api, content = served.api("operator"), MARKER * 300_000
    upload = api.post("/files", params={"name": "é.html"}, content=content)
    assert (upload.status_code, upload.json()["type"]) == (201, "text/html")
    body = {"uploads": {"doc": upload.json()["id"]}}
    assert served.api("operator").post("/workflows/copy/runs", json=body).status_code == 422
    run = api.post("/workflows/copy/runs", json=body).json()["id"]
    copy = Started(site, run, "copy").outputs()["copy"]
    got = served.api("viewer").get(f"/runs/{run}/files/copy")
    assert got.content == content
    assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''copy%20of%20%C3%A9.html"
    assert api.get(f"/runs/{run}/files/more").status_code == 404
    assert served.api("viewer", ["other"]).get(f"/runs/{run}/files/copy").status_code == 404
    assert served.api("viewer").post("/files", params={"name": "a"}, content=b"a").status_code == 403
    for shown in (str(copy), copy.stored(), vars(copy)):
        refusal = api.post("/workflows/copy/runs", json={"inputs": {"doc": shown}})
        assert "must be a file" in refusal.json()["error"]["message"]


def test_a_reply_cannot_name_a_file(site, client):
    other = FileText.of(client.upload(MARKER))
    with Remote() as remote:
        remote.replies(Send(200, {"doc": f"\x01file {other.stored()}"}))
        run = site.launch(f"""
            schemas: {{Reply: {{type: object, properties: {{doc: {{type: string, format: file}}}}}}}}
            steps: [{{got: {{http.get: {{url: "{remote.url}", schema: Reply}}}}}}]
        """)
        assert "must be a file" in run.ended().error["message"]


def test_nothing_of_a_sensitive_file_is_shown(site, client):
    run = site.launch(
        """
        inputs: {doc: {type: file, required: true, sensitive: true}}
        steps:
          - read: {files.read: {path: "{{ inputs.doc }}"}}
          - rows: {files.read_csv: {path: "{{ inputs.doc }}", types: {pay: int}}}
        """,
        inputs={"doc": FileText.of(client.upload(b"pay\nplentiful\n", name="salaries.csv"))},
    )
    error = run.ended().error
    assert (error["code"], error["details"]) == ("files.format", {"line": 2})
    shown = site.cli("history", run.id, "--json").stdout + json.dumps(error)
    assert "plentiful" not in shown and "salaries" not in shown


def test_without_a_blob_store_only_a_workflow_with_files_is_refused(idle):
    needs = idle.write("steps: [{got: {http.download: {url: 'http://127.0.0.1/a'}}}]")
    for command in ("run", "deploy"):
        assert "need a blob store. Set WORKFILE_BLOB_URL" in idle.cli(command, needs).stderr
    assert idle.json("runs") == []
    plain = idle.write("steps: [{sent: {http.post: {url: 'http://127.0.0.1/a', body: a}}}]")
    assert idle.cli("deploy", plain).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_file_larger_than_a_worker_passes_through_it():
    command = [sys.executable, "-m", "benchmarks.large_files", "--megabytes", "220", "--table-megabytes", "1"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert done.stdout.count("at most 200: met") == 2, done.stdout + done.stderr
