"""A number that is written as text reaches a decimal with its digits, by every way into a run."""

import pytest

from tests.server.support import deploy, ok, refused, settled
from tests.support.server import Server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# No float holds it.
LONG = "12345678901234567.10"
ID = "123e4567-e89b-12d3-a456-426614174000"
TAKES = """
inputs:
  price: {type: decimal, required: true}
  id: uuid
  other: json
steps: []
outputs: {price: "{{ inputs.price }}", id: "{{ inputs.id }}", twice: "{{ (inputs.other ?? 0) * 2 }}"}
"""
PAID = """
schemas:
  Paid:
    type: object
    required: [price]
    properties: {price: {type: number, format: decimal}, id: {type: string, format: uuid}}
"""


@pytest.fixture(scope="module")
def server(till):
    with Server(till) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return server.api()


def test_the_command_line(till):
    path = till.write(TAKES)
    (till.root / "given.yaml").write_text(f"price: {LONG}\nother: 1.25\n")
    ways = [
        ("-i", f"price={LONG}", "-i", "other=1.25"),
        ("--inputs", f'{{"price": {LONG}, "other": 1.25}}'),
        ("--inputs", "@given.yaml"),
    ]
    for way in ways:
        outputs = till.json("run", path, *way, "-i", f"id={'1' * 32}")["outputs"]
        assert outputs == {"price": LONG, "id": "11111111-1111-1111-1111-111111111111", "twice": 2.5}
    assert "a decimal is like 1234.50" in till.cli("run", path, "-i", "price=19,90").stderr


def test_the_http_api(api):
    deploy(api, "takes", TAKES)
    for written in (LONG, f'"{LONG}"'):
        body = f'{{"inputs": {{"price": {written}, "other": 1.25}}}}'
        run = ok(api.post("/workflows/takes/runs", content=body), 202)["id"]
        assert settled(api, run)["outputs"] == {"price": LONG, "id": None, "twice": 2.5}
    bomb = api.post("/workflows/takes/runs", json={"inputs": {"price": "1e999999999"}})
    assert "at most 1,000 digits" in refused(bomb, 422, "invocation.inputs")


def test_a_webhook_and_an_event_that_triggers(server, api):
    outputs = "steps: []\noutputs: {price: '{{ got.price }}'}\n"
    deploy(api, "heard", f"{PAID}on: {{event.received: {{name: paid, schema: Paid}}, as: got}}\n{outputs}")
    hook = "on: {webhook.received: {schema: Paid}, as: got}\n"
    deploy(api, "hooked", PAID + hook + outputs.replace("got.price", "got.body.price"))
    api.post("/events", content=f'{{"name": "paid", "payload": {{"price": {LONG}}}}}').raise_for_status()
    url, kind = f"{server.url}/hooks/hooked?k={'k' * 24}", {"content-type": "application/json"}
    api.post(url, content=f'{{"price": {LONG}}}', headers=kind).raise_for_status()
    for name in ("heard", "hooked"):
        [run] = wait_until(lambda name=name: ok(api.get("/runs", params={"workflow": name}))["items"])
        assert settled(api, run["id"])["outputs"] == {"price": LONG}


@pytest.mark.parametrize(
    ("wanted", "sent", "id"),
    [
        ("19.90", "19.9", ID),
        ("19.9", "19.900", ID.upper()),
        ("19.9", '"19.90"', ID.replace("-", "")),
        ("20.00", '"20"', ID),
        ("20", '"20.0"', ID.upper()),
        ("20.0", "20", ID),
        (LONG, LONG, ID),
    ],
)
def test_a_wait_finds_its_event_however_that_spells_the_values(till, api, wanted, sent, id):
    steps = f"""
steps:
  - paid:
      wf.wait_for: {{event.received: {{name: settled, schema: Paid}}}}
      match: {{price: {wanted}, id: {ID}}}
outputs: {{price: "{{{{ paid.event.price }}}}"}}
"""
    run = till.launch(PAID + steps)
    run.until("waiting")
    for price in ("19.91", sent):
        body = f'{{"name": "settled", "payload": {{"price": {price}, "id": "{id}"}}}}'
        api.post("/events", content=body).raise_for_status()
    assert run.outputs() == {"price": sent.strip('"')}


@pytest.mark.parametrize("id", [str(ID).upper(), str(ID).replace("-", "")])
def test_a_wait_for_text_finds_the_uuid_and_the_decimal_that_it_spells(till, id):
    run = till.launch(f"""
        steps:
          - paid:
              wf.wait_for: {{event.received: {{name: spelt}}}}
              match: {{id: "{id}", price: "19.900"}}
              timeout: 5s
              steps:
                - tell:
                    event.emit:
                      name: spelt
                      payload: {{id: "{{{{ uuid('{ID}') }}}}", price: "{{{{ decimal('19.90') }}}}"}}
        outputs: {{status: "{{{{ paid.status }}}}"}}
    """)
    assert run.outputs() == {"status": "received"}
