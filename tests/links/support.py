"""A server for links, and runs that write their links to the ledger as if they mailed them."""

import textwrap

from tests.support.server import Server
from tests.support.waiting import wait_until
from workfile_celery.store import links

SEND = "ask: {bank.pay: {what: '{{ approval.links.approve }} {{ approval.links.reject }}'}}"


def approval(*, timeout="1h", send=SEND, after="", more=""):
    return textwrap.dedent(f"""
        inputs:
          order: {{type: string, default: o-1}}
          amount: {{type: int, default: 5}}
        schemas:
          Decision:
            properties: {{order: {{type: string}}, ok: {{type: boolean}}}}
            required: [order, ok]
        steps:
          - approval:
              wf.wait_for:
                event.received: {{name: refund.decided, schema: Decision}}
              match: {{order: "{{{{ inputs.order }}}}"}}
              timeout: {timeout}
              links:
                approve:
                  payload: {{ok: true}}
                  label: Approve the refund
                  prompt: "Refund {{{{ inputs.amount }}}} for {{{{ inputs.order }}}}?"
                reject: {{payload: {{ok: false}}, {more}}}
              steps:
                - {send}
          {after}
        outputs:
          status: "{{{{ approval.status }}}}"
          link: "{{{{ approval.link }}}}"
          event: "{{{{ approval.event }}}}"
    """)


def mailed(run, count=1):
    """The URLs of each of the first messages."""

    def messages():
        return [line.split() for line in run.ledger() if "/links/" in line]

    wait_until(lambda: len(messages()) >= count, what="the links to be sent")
    return messages()


def listens(run):
    wait_until(
        lambda: any((step.waits_for or "").startswith("the event") for step in run.view().steps),
        what="the wait to listen",
    )


class Office(Server):
    def __init__(self, deployment):
        super().__init__(deployment)
        links.set_public_url(deployment.session.store, self.url)
        self.http = self.client(role=None)

    def ask(self, text=None, **inputs):
        """A run whose wait is listening, and its two links."""
        run = self.deployment.launch(text or approval(), inputs=inputs)
        [(approve, reject)] = mailed(run)
        listens(run)
        return run, approve, reject
