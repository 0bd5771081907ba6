"""`workfile flower`, which runs the real one."""

import html
import json
from urllib.parse import quote

import pytest
from flower import VERSION as FLOWER_VERSION

from tests.support.deployment import Deployment
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from tests.telemetry.support import BLURT, SECRET, finished_task, flower_address, http, wait_for_a_worker
from workfile_celery.cli import flower_server as launcher
from workfile_celery.errors import WorkfileError
from workfile_celery.store.messages import task_id


@pytest.fixture
def flower(watched):
    wait_for_a_worker(watched.flower)
    return watched.flower


@pytest.mark.slow
def test_each_attempt_shows_its_workflow_step_and_number_and_no_payload(watched, flower):
    run = watched.launch(
        """
        steps:
          - each:
              wf.for_each: [the-payload]
              as: item
              steps:
                - echo: {bank.echo: {value: "{{ item }}"}}
                - try: {bank.mishap: {kind: busy}, retry: {attempts: 2, initial: 1ms}}
        """,
        "shown",
    )
    run.outputs()
    for step, attempt, *seen in (
        ("each[0].echo", 1, "bank.echo", "SUCCESS", None),
        ("each[0].try", 1, "bank.mishap", "FAILURE", "AttemptFailure('bank.busy')"),
        ("each[0].try", 2, "bank.mishap", "SUCCESS", None),
    ):
        task = finished_task(flower, task_id(run.id, step, attempt))
        shown = f"workflow='shown', step='{step}', attempt={attempt}"
        assert (task["kwargs"], task["root_id"]) == (shown, run.id)
        assert [task["name"], task["state"], task["exception"]] == seen
        assert shown in html.unescape(flower.get(f"/task/{task['uuid']}").text)
    assert "the-payload" not in flower.get("/api/tasks").text


@pytest.mark.slow
def test_attempts_that_are_handed_off_show_like_any_other(watched, flower):
    steps = [{f"s{n}": {"bank.echo": {}}} for n in range(20)]
    declined = [{"last": {"bank.mishap": {"kind": "declined"}}}]
    run = watched.launch(json.dumps({"steps": steps + declined}), "handed")
    run.ended()
    tasks = [
        finished_task(flower, task_id(run.id, path, 1)) for path in (*(f"s{n}" for n in range(20)), "last")
    ]
    assert [(task["name"], task["state"], task["exception"]) for task in tasks] == [
        *[("bank.echo", "SUCCESS", None)] * 20,
        ("bank.mishap", "FAILURE", "AttemptFailure('bank.declined')"),
    ]
    assert {(task["root_id"], task["worker"]) for task in tasks} == {(run.id, tasks[0]["worker"])}
    assert all(task["received"] <= task["started"] <= task["succeeded"] for task in tasks[1:-1])


@pytest.mark.slow
def test_no_page_holds_a_secret_or_the_password_of_redis(watched, flower):
    run = watched.launch(BLURT, inputs={"pin": SECRET})
    run.ended()
    task = finished_task(flower, task_id(run.id, "leak", 1))
    wait_until(lambda: "conf" in flower.get("/api/workers?refresh=true").json().get(task["worker"], {}))
    pages = [
        "/",
        "/broker",
        "/api/tasks",
        "/api/workers",
        f"/worker/{task['worker']}",
        f"/task/{task['uuid']}",
    ]
    for page in pages:
        text = flower.get(page).raise_for_status().text.lower()
        assert SECRET not in text and watched.redis_password not in text, page
    assert watched.redis_password not in watched.flower_process.log()


@pytest.mark.slow
def test_without_a_password_no_other_site_may_read_it(idle):
    process = idle.start("flower", "--port", 0, "--json", env={"FLOWER_BASIC_AUTH": None})
    with http(flower_address(process)) as flower:
        assert "access-control-allow-origin" not in flower.get("/tasks").raise_for_status().headers


@pytest.mark.slow
def test_it_needs_its_password_and_changes_nothing(watched, flower):
    with http(watched.flower_url) as stranger:
        assert [stranger.get(page).status_code for page in ("/", "/tasks", "/api/tasks")] == [401] * 3
    assert flower.post("/api/task/revoke/any").status_code == 403
    assert flower.post("/api/task/send-task/workfile.decide", json={}).status_code == 403


@pytest.mark.parametrize(
    ("host", "credentials", "refusal"),
    [
        (None, None, None),
        ("localhost", None, None),
        ("0.0.0.0", "ada:lovelace,bo:x", None),
        ("0.0.0.0", None, "open to anyone on 0.0.0.0"),
        ("::", "", "open to anyone on ::"),
        ("", None, "open to anyone on every network"),
        ("0.0.0.0", "ada:", "must be USER:PASSWORD"),
        (None, "lovelace", "must be USER:PASSWORD"),
    ],
)
def test_only_credentials_take_it_beyond_loopback(monkeypatch, tmp_path, host, credentials, refusal):
    monkeypatch.chdir(tmp_path)
    launcher.options.basic_auth = []
    monkeypatch.setenv("FLOWER_BASIC_AUTH", credentials or "")
    if refusal is None:
        launcher.configure(host, None)
        assert launcher.options.address == (host or "127.0.0.1")
    else:
        with pytest.raises(WorkfileError, match=refusal):
            launcher.configure(host, None)


def test_flowers_own_settings_cannot_open_it_either(monkeypatch, tmp_path):
    launcher.options.basic_auth = []
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(WorkfileError, match="open to anyone"):
        patch.setenv("FLOWER_ADDRESS", "0.0.0.0")
        launcher.configure(None, None)
    (tmp_path / "flowerconfig.py").write_text("address = '0.0.0.0'")
    with pytest.raises(WorkfileError, match="open to anyone"):
        launcher.configure(None, None)
    monkeypatch.setenv("FLOWER_PORT", "many")
    with pytest.raises(WorkfileError, match="is not valid"):
        launcher.configure("127.0.0.1", None)


@pytest.mark.slow
def test_a_port_in_use_is_refused(watched):
    error = watched.json("flower", "--port", watched.flower_url.rpartition(":")[2])["error"]
    assert (error["code"], "in use" in error["message"]) == ("server.listen", True)


@pytest.mark.slow
def test_it_works_for_the_documented_acl_user_and_outlasts_a_restart_of_redis(tmp_path):
    password = "p@ss/w:rd"
    rules = ["~flows:*", "&flows:*", "&flows:celery:/0.celery.pidbox", "&flows:celery:/0.celeryev/*"]
    user = ["--user", "flows", "on", f">{password}", *rules, "+@all", "-@dangerous", "+info"]
    with RedisServer(*user, aof=True) as redis:
        url = redis.url.replace("//", f"//flows:{quote(password, safe='')}@")
        with Deployment(tmp_path, url, env={"WORKFILE_NAMESPACE": "flows"}) as own:
            worker = own.start("worker", "-c", 1, "-Q", "control,default")
            own.start_beat()
            process = own.start("flower", "--port", 0, "--json", env={"FLOWER_BASIC_AUTH": "a:b"})
            path = own.write("steps: [{a: {bank.echo: {}}}]")
            with http(flower_address(process), auth=("a", "b")) as flower:

                def sees_a_run():
                    run = own.json("run", path)["id"]
                    return flower.get(f"/api/task/info/{task_id(run, 'a', 1)}").is_success

                wait_until(sees_a_run, 90)
                redis.restart()
                wait_until(sees_a_run, 90)
                worker.terminate()
                own.json("run", path, "--detach")
                queues = flower.get("/api/queues/length").json()["active_queues"]
                assert {"name": "default", "messages": 1} in queues
                assert json.dumps({"url": str(flower.base_url)}) in process.log()
            assert redis.client().acl_log() == []
            assert process.terminate() == 0
            # Flower 2.0 logs one for each inspection that the restart cuts short.
            assert "Traceback" not in process.log() or FLOWER_VERSION < (2, 1)
