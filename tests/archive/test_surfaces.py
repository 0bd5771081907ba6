"""The commands, the APIs, the dashboard and links give the same on a run before and after it moves."""

import re
import socket

import pytest
from notifyservice import NotifyClient

from tests.archive.support import FAILS, SUCCEEDS
from tests.links.support import Office
from tests.server.dashboard.site import Site, log_in, words
from tests.server.notifications.support import DONE, new_workflow, trigger
from tests.support.archiving import Archiving
from tests.support.fleet import Fleet
from tests.support.waiting import wait_until
from workfile_celery.archive.mover import Mover
from workfile_celery.client.session import Session
from workfile_celery.project import load_project
from workfile_celery.project.settings import Settings
from workfile_celery.runtime.views import summary

pytestmark = pytest.mark.slow

PAYS = """
inputs: {order: {type: string, default: o-7}}
steps: [{pay: {bank.pay: {what: "{{ inputs.order }}"}}}, {fail: {bank.mishap: {kind: declined}}}]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server):
    """Its beat has no mover, so that runs move only when a test says so."""
    with Archiving(tmp_path_factory.mktemp("archive"), redis_server.url, lease_ms=15_000) as deployment:
        deployment.start_worker(pool="threads")
        deployment.start_beat(env={"WORKFILE_ARCHIVE_URL": None})
        with Site(deployment) as site:
            yield site


def same_after_moving(fleet, run, look):
    before = look()
    fleet.move()
    assert fleet.in_redis(run) == [] and look() == before
    return before


def test_the_commands(site):
    fleet = site.deployment
    run = fleet.launch(PAYS)
    run.ended()

    def look():
        asked = [("show", run.id), ("history", run.id), ("replay", run.id), ("cancel", run.id)]
        asked += [
            ("runs", "--label", "order=o-7"),
            ("runs", "--search", run.id[:8]),
            ("runs", "--step", "fail"),
        ]
        done = [fleet.cli(*words, "--json") for words in asked]
        assert fleet.cli("test", "--from-run", run.id).returncode == 0
        [case] = fleet.root.rglob("*.test.yaml")
        return [(each.returncode, each.stdout) for each in done], case.read_text(), case.unlink()

    answers, *_ = same_after_moving(fleet, run.id, look)
    assert all(run.id in text for _, text in answers[:2] + answers[4:])
    again = fleet.json("retry", run.id)
    wait_until(lambda: summary(fleet.session.store, run.view().retried_as).status == "succeeded", what=again)
    assert run.ledger() == ["o-7", "declined", "declined"]


def test_the_api_and_the_dashboard(site):
    fleet, api, visitor = site.deployment, site.api(), site.visitor()
    run = fleet.launch_deployed(site.deploy(PAYS))
    workflow = run.ended().workflow

    def look():
        paths = [f"/runs/{run.id}{rest}" for rest in ("", "/history")] + [f"/runs?workflow={workflow}"]
        answers = [api.get(path) for path in paths] + [
            api.post(f"/runs/{run.id}/{do}") for do in ("replay", "cancel")
        ]
        assert all(answer.is_success for answer in answers)
        pages = [f"/runs/{run.id}{rest}" for rest in ("", "/journal", "/retry")] + [
            "/",
            f"/runs?workflow={workflow}",
        ]
        # Without how long ago things were.
        texts = [re.sub(r"\bnow\b|[0-9]+ \w+ ago", "", words(visitor.get(page))) for page in pages]
        return [answer.json() for answer in answers], texts

    same_after_moving(fleet, run.id, look)
    assert api.post(f"/runs/{run.id}/retry", json={}).is_success and run.view().retried_as


def test_the_notification_api(site):
    sdk, http = NotifyClient(site.url, site.key()[1], max_retries=0), site.client(prefix="/v1")
    key = new_workflow(sdk, [DONE])
    id = trigger(sdk, key)
    wait_until(lambda: summary(site.session.store, id).ended_at)

    def look():
        answers = [http.get(f"/workflows{path}") for path in (f"/runs/{id}", f"/{key}/runs", "")]
        assert all(answer.is_success for answer in answers)
        answers += [http.post(f"/workflows/runs/{id}/cancel")]
        answers += [http.post(f"/workflows/runs/{id}/events", json={"event_name": "paid"})]
        return [(answer.status_code, answer.is_success and answer.json()) for answer in answers]

    same_after_moving(site.deployment, id, look)


def test_a_link_still_tells_its_answer(site):
    with Office(site.deployment) as office:
        run, approve, reject = office.ask()
        office.http.post(approve)
        run.ended()

        def look():
            return [(page.status_code, page.text) for page in map(office.http.get, (approve, reject))]

        assert [status for status, _ in same_after_moving(site.deployment, run.id, look)] == [200, 409]


def test_the_server_does_what_it_can_while_the_archive_is_down(tmp_path, redis_server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me@127.0.0.1:{closed.getsockname()[1]}/runs"
        with Archiving(tmp_path, redis_server.url, url) as fleet, Site(fleet) as site:
            name, api, visitor = site.deploy(FAILS), site.api(), site.client(None)
            started = api.post(f"/workflows/{name}/runs", json={})
            assert started.status_code == 202
            assert api.get(f"/runs/{started.json()['id']}").json()["status"] == "failed"
            refusal = api.get("/runs")
            assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "archive.unreachable")

            log_in(visitor, site.key()[1])
            assert "Ended runs are not counted" in words(visitor.get("/"))
            assert started.json()["id"] in visitor.get(f"/workflows/{name}").text


def test_the_embedded_stack_archives_to_a_file_of_its_own(tmp_path):
    (root := tmp_path / "a b%20?é").mkdir()
    (root / "order.yaml").write_text(SUCCEEDS)
    with Fleet(root, None, None) as embedded:
        id = embedded.json("run", "order.yaml")["id"]
        with Session(Settings(), load_project(root)) as session:
            assert Mover(session.store, settle_ms=0).move_all() == 1
        assert (root / ".workfile" / "archive.sqlite").exists()
        assert [run["id"] for run in embedded.json("runs")] == [id]
        assert embedded.json("show", id)["outputs"] == {"twice": "o-1o-1"}
