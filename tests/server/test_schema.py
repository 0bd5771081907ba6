"""The OpenAPI schema is true, and no request that schemathesis makes of it fails the server."""

import json
import subprocess
import sys

import pytest

from tests.server.support import CONFIG, DOUBTS, ECHO, HOOK_SECRET, deploy, ok, settled, start
from tests.server.test_access import API_ROUTES, role_for
from tests.support.deployment import Deployment
from tests.support.server import Server

TRIGGERED = """
on:
  - {webhook.received: {}, as: request}
  - {schedule.cron: {cron: "0 0 1 1 *"}, as: tick}
steps: []
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_schema_has_every_route_with_its_role(server):
    paths = ok(server.client(None).get("/openapi.json"))["paths"]
    for method, path in API_ROUTES:
        operation = paths[f"/api/v1{path}"][method.lower()]
        assert (operation["security"], operation["x-role"]) == ([{"key": []}], role_for(method, path))
        assert "422" not in operation["responses"]
    names = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(set(names)) == len(names)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_fault(tmp_path, redis_server):
    env = {"HOOK_SECRET": HOOK_SECRET, "WORKFILE_BLOB_URL": str(tmp_path / "blobs")}
    with Deployment(tmp_path, redis_server.url, config=CONFIG, env=env) as deployment:
        deployment.start_worker(pool="threads")
        server = Server(deployment, "--key-rate", 0, "--hook-rate", 0)
        api = server.api()
        names = {"echo": ECHO, "doubts": DOUBTS, "triggered": TRIGGERED}
        for name, source in names.items():
            deploy(api, name, source)
        ended = [settled(api, start(api, name))["id"] for name in ("echo", "doubts")]
        # Made-up names would get no further than a 404. Every run soon ends or is held, so no wait lasts.
        (tmp_path / "schemathesis.toml").write_text(
            f"[dictionaries.names]\nvalues = {json.dumps(list(names))}\n"
            f"[dictionaries.runs]\nvalues = {json.dumps(ended)}\n"
            "[parameters]\n"
            '"path.name" = {dictionary = "names", probability = 0.9}\n'
            '"path.workflow" = {dictionary = "names", probability = 0.9}\n'
            '"path.run" = {dictionary = "runs", probability = 0.9}\n'
            # The others must stay deployed, and a held run's stream would never end.
            "[[operations]]\n"
            'include-operation-id = ["archive_workflow", "complete_workflow", "deploy_workflow"]\n'
            'parameters = {"path.name" = "spare"}\n'
            '[[operations]]\ninclude-operation-id = "stream_history"\n'
            f'parameters = {{"path.run" = "{ended[0]}"}}\n'
        )
        options = {
            "--header": f"Authorization: {api.headers['authorization']}",
            "--checks": CHECKS,
            "--phases": "examples,coverage,fuzzing",
            "--max-examples": "10",
            "--seed": "1",
            "--generation-database": "none",
            "--request-timeout": "120",
            "--suppress-health-check": "all",
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += [word for pair in options.items() for word in pair]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        print(done.stdout[-20_000:], done.stderr)
        assert done.returncode == 0
        assert ok(api.get("/workflows/triggered"))["state"] != "archived"
        assert "Traceback" not in server.process.log()
        server.close()
