"""A link belongs to one run. A retry keeps its answer, or else hands out links of its own."""

import pytest

from tests.links.support import approval, listens, mailed
from tests.support.deployment import Started
from workfile_celery.client import retries
from workfile_celery.runtime.retrying import RetryRequest

MAIL = "ask: {mail.send: {text: '{{ approval.links.approve }} {{ approval.links.reject }}'}}"
FAILS_ONCE = "- ship: {bank.mishap: {kind: declined}}"


def retry_of(office, run, force=True, **request):
    retried = retries.retry(office.deployment.session, run.id, RetryRequest(**request), force=force)
    return Started(office.deployment, retried.run, run.view().workflow)


def test_an_answer_stands_and_nobody_is_asked_again(office):
    run, approve, _ = office.ask(approval(send=MAIL, after=FAILS_ONCE))
    office.http.post(approve)
    assert run.ended().status == "failed"
    assert retry_of(office, run, force=False).outputs()["link"] == "approve"
    assert len(mailed(run)) == 1


def test_an_answer_does_not_stand_for_another_question(office):
    run, approve, _ = office.ask(approval(send=MAIL, after=FAILS_ONCE))
    office.http.post(approve)
    run.ended()
    retry = retry_of(office, run, inputs={"amount": 5000})
    _, (approve, reject) = mailed(retry, 2)
    assert "Refund 5000" in office.http.get(approve).text
    office.http.post(reject)
    assert retry.outputs()["link"] == "reject"


def test_a_wait_that_begins_again_sends_new_links_with_consent_and_the_old_ones_are_dead(office):
    run, old, _ = office.ask(approval(send=MAIL))
    run.cancel()
    run.ended()
    with pytest.raises(retries.NeedsForce) as refusal:
        retry_of(office, run, force=False)
    assert [repeat.pin for repeat in refusal.value.repeats] == ["approval.ask:changed"]
    retry = retry_of(office, run)
    _, (new, _) = mailed(retry, 2)
    assert [office.http.post(url).status_code for url in (old, new)] == [410, 200]
    assert retry.outputs()["link"] == "approve"


def test_a_keyed_message_with_new_links_gets_a_new_key(office):
    send = """ask: {mail.send_once: {text: "{{ approval.links.approve }}"}, idempotency_key: "'mail'"}"""
    run = office.deployment.launch(approval(send=send))
    listens(run)
    run.cancel()
    run.ended()
    retry = retry_of(office, run)
    listens(retry)
    (first, _), (second, _) = mailed(retry, 2)
    assert (first, second.rpartition("-")[0]) == ("mail", "mail-retry")


def test_a_child_that_failed_after_sending_the_links_sends_the_new_ones(office):
    mailer = f"""
        inputs: {{url: {{type: string, required: true}}}}
        steps:
          - tell: {{mail.send: {{text: "see {{{{ inputs.url }}}}"}}}}
          {FAILS_ONCE}
    """
    office.deployment.write(mailer, "mailer")
    send = "ask: {wf.call: mailer.yaml, with: {url: '{{ approval.links.approve }}'}}"
    run = office.deployment.launch(approval(send=send))
    assert run.ended().status == "failed"
    retry = retry_of(office, run)
    _, (_, new) = mailed(Started(office.deployment, None, "mailer"), 2)
    assert office.http.post(new).status_code == 200
    assert retry.outputs()["link"] == "approve"
