"""Links in `workfile test`, which needs no key, address or server."""

import pytest

from tests.links.support import approval
from tests.support.folder import empty, project
from workfile_celery.testing import Tester

__all__ = ["empty", "project"]

SEND = "ask: {shop.note: {what: '{{ approval.links.approve }}'}}"


@pytest.mark.parametrize("takes", ["0s", "20m"])
def test_a_timeline_follows_a_link_before_or_after_its_wait_listens(project, takes):
    result = Tester().run(
        project.write("flow.yaml", approval(send=SEND)),
        mocks={"ask": {"returns": None, "takes": takes}},
        timeline=[{"at": "10m", "link": "approval.reject"}],
    )
    assert result.outputs == {"status": "received", "link": "reject", "event": {"order": "o-1", "ok": False}}


def test_a_link_is_for_its_own_iteration(project):
    flow = """
        steps:
          - each:
              wf.for_each: [a, b]
              as: who
              concurrency: 2
              steps:
                - vote:
                    wf.wait_for: {event.received: {name: voted}}
                    timeout: 1h
                    links: {agree: }
                    steps: [ask: {shop.note: {what: "{{ vote.links.agree }}"}}]
        outputs: {votes: "{{ each.iterations.map(i, i.vote.link) }}"}
    """
    case = "timeline: [{at: 1m, link: 'each[1].vote.agree'}], expect: {outputs: {votes: [null, agree]}}"
    assert project.faults(flow, case) == []


@pytest.mark.parametrize(
    ("timeline", "mentions"),
    [
        ("{at: 2h, link: approval.approve}", "does not work by then"),
        ("{at: 6m, link: approval.reject}", "does not work by then"),
        (
            "{at: 1m, link: approval.reject}, {at: 1m, link: approval.approve}",
            "does not work by then",
        ),
        ("{at: 1m, link: approval.aprove}", "has no link `aprove`"),
        ("{at: 1m, link: ask.approve}", "has no link `approve`"),
    ],
)
def test_a_link_that_would_not_work_fails_the_test(project, timeline, mentions):
    [(_, message)] = project.faults(approval(send=SEND, more="expires: 5m"), f"timeline: [{timeline}]")
    assert mentions in message


def test_a_run_that_was_answered_by_link_becomes_a_test(office):
    run, _, reject = office.ask()
    office.http.post(reject)
    workflow = run.ended().workflow
    made = office.deployment.cli("test", f"{workflow}.yaml", "--from-run", run.id)
    assert made.returncode == 0, made.stderr
    [written] = office.deployment.root.glob(f"{workflow}.*.test.yaml")
    assert "link: approval.reject" in written.read_text()
    assert reject not in written.read_text()
