"""Finding a run that `workfile migrate` has moved."""

import pytest

from tests.client.support import client_of
from tests.client.test_migrating import deploy
from tests.finding.test_looking_up import found
from tests.support.archiving import Archiving
from workfile_celery.client import runs
from workfile_celery.runtime.starting import Request

NAP = "steps: [nap: {wf.wait: {for: 1d}}]\n"
LABELS = "x-labels: {bank: '{{ inputs.iban + inputs.ref }}'}\n"
PAID = """
on: {event.received: {name: paid, schema: Paid}}
schemas: {Paid: {properties: {ref: {type: string}, iban: {type: string, sensitive: SENSITIVE}}}}
"""


def inputs(sensitive):
    iban = f"{{type: string, required: true, sensitive: {sensitive}}}"
    return f"inputs: {{ref: {{type: string, required: true}}, iban: {iban}}}\n"


@pytest.fixture
def shop(tmp_path, redis_server):
    with Archiving(tmp_path, redis_server.url) as shop, client_of(shop, "blocking") as shop.client:
        yield shop


def test_it_is_selected_by_its_new_version_in_redis_and_in_the_archive(shop):
    deploy(shop, NAP)
    moved, stayed = shop.client.start("flow"), shop.client.start("flow")
    deploy(shop, NAP.replace("1d", "2d"))
    moved.migrate()
    assert [found(shop, version=number) for number in "12"] == [[stayed.id], [moved.id]]
    moved.cancel(), stayed.cancel()
    assert shop.move() == 2
    assert [found(shop, version=number) for number in "12"] == [[stayed.id], [moved.id]]


@pytest.mark.parametrize(
    ("before", "after", "given"),
    [
        (inputs("false") + LABELS, inputs("true"), "inputs"),
        (PAID.replace("SENSITIVE", "false"), PAID.replace("SENSITIVE", "true"), "payload"),
    ],
)
def test_it_loses_the_labels_whose_source_has_become_sensitive(shop, before, after, given):
    deploy(shop, before + NAP)
    run = runs.start_deployed(shop.session, "flow", Request(**{given: {"ref": "r1", "iban": "DE89"}}))
    deploy(shop, before + NAP.replace("1d", "2d"))
    shop.client.migrate_runs(workflow="flow", apply=True)
    assert found(shop, search="DE89", version="2") == [run]
    deploy(shop, after + NAP)
    shop.client.migrate_runs(workflow="flow", apply=True)

    def check():
        assert [each.labels for each in shop.client.runs()] == [{"ref": "r1"}]
        assert [found(shop, search=value) for value in ("DE89", "DE89r1", "r1")] == [[], [], [run]]
        assert found(shop, version="3") == found(shop, search=run[:8]) == [run]

    check()
    runs.cancel(shop.session, run)
    assert shop.move() == 1
    check()
