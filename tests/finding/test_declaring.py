"""`x-labels` in each format, and the labels that a run gets without it."""

import json
import uuid

import pytest

from tests.formats.checks import REFERENCE, STRUCTURE, TYPE, refused, valid, warnings
from workfile_celery.client import runs
from workfile_celery.engine.labels import default_labels
from workfile_celery.notifications.data import NotificationData
from workfile_celery.notifications.model import Category
from workfile_celery.plan.labels import MOST_VALUES, in_brief, pairs
from workfile_celery.plan.values import Secret
from workfile_celery.runtime.starting import Request
from workfile_celery.runtime.views import summary

INPUTS = """
schemas:
  Order: {type: object, properties: {id: {type: integer}, pin: {type: string, sensitive: true}}}
inputs:
  order: {type: Order, required: true}
  word: {type: string, sensitive: true}
steps: [{first: 1}]
"""


@pytest.mark.parametrize(
    ("code", "labels", "mentions"),
    [
        (STRUCTURE, "[order]", "must be a map"),
        (STRUCTURE, "{a=b: 1}", "cannot name a label"),
        (STRUCTURE, '{"*": true}', "only null"),
        (STRUCTURE, json.dumps({f"n{number}": 1 for number in range(33)}), "at most 32"),
        (TYPE, '{order: "{{ inputs.order }}"}', "a scalar"),
        (TYPE, '{word: "{{ inputs.word }}"}', "sensitive"),
        (TYPE, '{pin: "{{ inputs.order.pin }}"}', "sensitive"),
        (REFERENCE, '{step: "{{ first }}"}', "before the run starts"),
    ],
)
def test_a_label_that_could_never_be_one_is_a_fault(code, labels, mentions):
    refused(code, f"{INPUTS}x-labels: {labels}", mentions)


def test_a_misspelt_key_is_warned_of_and_no_labels_leave_the_plan_as_it_was():
    assert warnings(f"{INPUTS}x-label: {{a: 1}}") == ["warning.ignored_key"]
    assert valid(f"{INPUTS}x-labels:") == valid(INPUTS)


def held(inputs, payload=None):
    return {name: value for name, value in default_labels(inputs, payload).items() if value}


def test_the_defaults_are_the_short_strings_and_ints_at_the_top():
    id = uuid.uuid4()
    left_out = {
        "long": "x" * 65,
        "lines": "a\nb",
        "blank": " ",
        "flag": True,
        "ratio": 0.5,
        "inner": {"a": 1},
    }
    left_out |= {"at": "2026-01-31T09:00:00Z", "word": Secret("x"), "a=b": 1, "": 1, "half": "\ud800"}
    kept = {"order": 9007199254740993, "name": " Zoe\u0308 ", "Invoice No": "A/1", "id": str(id).upper()}
    assert held(kept | left_out) == {
        "order": "9007199254740993",
        "name": "Zoë",
        "Invoice No": "A/1",
        "id": str(id),
    }
    assert held({"a": 1, "b": 1, "c": 1}, {"a": 2, "c": Secret(2)}) == {"a": "2", "b": "1"}
    assert held("text") == held(Secret({"a": 1})) == held([1, 2]) == {}


@pytest.mark.parametrize(
    "name", ["password", "apiKey", "API_KEY", "access_token", "client-secret", "otp", "cvv"]
)
def test_what_seems_a_credential_is_no_default_label(name):
    assert held({name: "x", "shipping": "x", "author": "x", "max_tokens": 5}).keys() == {
        "shipping",
        "author",
        "max_tokens",
    }


def test_a_webhook_and_a_cloud_event_are_labelled_by_what_they_carry():
    assert held({}, {"body": {"order": 1}, "headers": {"a": "b"}, "query": {"k": "v"}}) == {"order": "1"}
    event = {"specversion": "1.0", "id": "e", "type": "t", "subject": "s", "data": {"order": 1}}
    assert held({}, event) == {"subject": "s", "order": "1"}


def test_of_many_members_the_identifiers_are_kept():
    found = held({f"column{number}": number for number in range(5000)} | {"orderId": 7})
    assert (len(found), found["orderId"]) == (16, "7")


def test_a_list_shows_as_many_labels_as_fit():
    labels = {"a": "two words", "n": ["1", "2", "3"]}
    assert in_brief(labels) == "a='two words' n=1 n=2 n=3"
    assert (in_brief(labels, 18), in_brief(labels, 1)) == ("a='two words' n=1 (+2)", "a='two words' (+3)")


def labels_of(idle, text, **request):
    return summary(idle.session.store, idle.launch(text, **request).id).labels


def test_a_label_that_cannot_be_evaluated_does_not_stop_the_run(idle):
    text = """
    inputs: {n: {type: int, required: true}, data: json}
    x-labels:
      ratio: "{{ 1 / inputs.n }}"
      data: "{{ inputs.data }}"
      long: "{{ inputs.data.long }}"
      kind: refund
    steps: []
    """
    assert labels_of(idle, text, inputs={"n": 0, "data": {"long": "x" * 201}}) == {"kind": "refund", "n": "0"}


def test_default_labels_can_be_dropped_singly_or_together(idle):
    text = "inputs: {a: int, email: string}\nsteps: []\nx-labels: "
    inputs = {"a": 1, "email": "ada@example.com"}
    assert labels_of(idle, text + "{email: null}", inputs=inputs) == {"a": "1"}
    assert labels_of(idle, text + '{"*": null, b: "{{ inputs.a }}"}', inputs=inputs) == {"b": "1"}


def test_a_large_batch_has_a_bounded_number_of_labels(idle):
    text = "on: {event.received: {name: sold}, as: sales, batch: {size: 1000}}\nsteps: []"
    labels = labels_of(
        idle, text, payload=[{"note": f"n{n}", "order_id": n, "shop": "x"} for n in range(1000)]
    )
    assert len(list(pairs(labels))) == MOST_VALUES
    assert (labels["order_id"][:2], labels["note"], labels["shop"]) == (["0", "1"], "n0", "x")


def test_a_serverless_workflow_declares_labels_in_jq(idle):
    text = """
    document: {dsl: 1.0.0, namespace: shop, name: parcels, version: 1.0.0}
    x-labels: {customer: "${ .customer.id }", skus: "${ [.lines[].sku] }", team: depot, bad: "${ error }"}
    do: [{note: {set: {a: 1}}}]
    """
    inputs = {"parcel": "p1", "customer": {"id": 7}, "lines": [{"sku": "a"}, {"sku": "b"}]}
    expected = {"customer": "7", "skus": ["a", "b"], "team": "depot", "parcel": "p1"}
    assert labels_of(idle, text, inputs=inputs) == expected


def test_a_notification_workflow_declares_labels_over_its_trigger_data(idle):
    NotificationData(idle.session.store).categories.create(Category("news", "News"))
    document = {
        "key": "welcome",
        "name": "Welcome",
        "category": "news",
        "steps": [{"id": "a", "kind": "noop"}],
    }
    (path := idle.root / "welcome.json").write_text(
        json.dumps(document | {"x-labels": {"user": "{{ user.id }}"}})
    )
    run = runs.start_file(idle.session, path, Request({"user": {"id": "u1"}, "plan": "pro"}))
    assert summary(idle.session.store, run).labels == {"user": "u1", "plan": "pro"}
