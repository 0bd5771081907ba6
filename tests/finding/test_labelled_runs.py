"""Every way to create a run labels it, on a real fleet and on the one in memory alike."""

# ruff: noqa: F811

import uuid

import pytest

from tests.testing.test_same_as_a_fleet import deployment, libraries, refusal, shop  # noqa: F401
from workfile_celery import RunFailed

ORDER = """
inputs: {order: {type: int, required: true}, id: uuid, note: string}
x-labels: {invoice: "INV-{{ inputs.order }}"}
steps: [check: {till.check: {ok: "{{ inputs.order != 13 }}"}}]
"""
WORD = "hunter-2-0451"


def ids(shop, **selectors):
    return [run.id for run in shop.runs(**selectors)]


def test_a_run_is_found_by_a_label_by_any_value_and_by_the_start_of_its_id(shop):
    shop.deploy(ORDER)
    id = uuid.uuid4()
    first, second = shop.start({"order": 1, "id": id}), shop.start({"order": 2, "note": "1"})
    assert shop.runs()[1].labels == {"invoice": "INV-1", "order": "1", "id": str(id)}
    assert ids(shop, labels={"order": 1}) == ids(shop, labels={"id": id, "invoice": " INV-1"}) == [first.id]
    assert ids(shop, search=str(id).upper()) == ids(shop, search=first.id[:8].upper()) == [first.id]
    assert ids(shop, search=1) == [second.id, first.id]
    assert ids(shop, search=second.id) == [second.id]
    assert ids(shop, labels={"order": 1, "note": 1}) == ids(shop, search="INV") == []
    for bad in ({"labels": {"order": None}}, {"labels": {"a=b": 1}}, {"labels": ["a"]}, {"search": " "}):
        assert refusal(shop.runs, **bad) == "usage"


def test_runs_are_selected_by_version(shop):
    shop.deploy(ORDER)
    old = shop.start({"order": 1})
    assert shop.client.deploy(shop._deployment.write(ORDER + "owner: ada", shop.name)) == {shop.name: 2}
    new = shop.start({"order": 1})
    assert (ids(shop, version=1), ids(shop, version="v2", search=1)) == ([old.id], [new.id])
    assert (refusal(shop.runs, version=3), refusal(shop.runs, version="last")) == (
        "workflow.no_version",
        "usage",
    )


def test_a_trigger_gives_its_payload_its_queue_key_and_its_bindings(shop):
    shop.deploy("""
    on:
      - event.received: {name: NAME.sold}
        as: sale
        queue_by: string(sale.buyer.id)
        into: {country: "{{ sale.buyer.country }}"}
      - {event.received: {name: NAME.lost}, as: loss, into: {country: "{{ loss.country }}"}}
    x-labels: {country: "{{ country }}"}
    steps: []
    """)
    shop.trigger({"order": 5, "buyer": {"id": 9, "country": "NL"}}, entry="sale")
    assert [run.labels for run in shop.runs()] == [{"country": "NL", "queue_key": "9", "order": "5"}]


def test_a_batch_is_found_by_each_of_its_events(shop):
    shop.deploy("on: {event.received: {name: NAME.sold}, as: sales, batch: {size: 2}}\nsteps: []")
    for order in (1, 2):
        shop.trigger({"order": order, "shop": "a"})
    shop.until(lambda: shop.runs(labels={"order": 2}))
    assert [run.labels for run in shop.runs(search=1)] == [{"order": ["1", "2"], "shop": "a"}]


def test_a_child_inherits_what_it_does_not_say_itself(shop):
    child = "inputs: {line: int, email: {type: string, sensitive: true}}\nx-labels: {team: null}\nsteps: []"
    shop._deployment.write(child, f"{shop.name}_child")
    shop.deploy("""
    inputs: {order: string, line: int, email: string}
    x-labels: {team: sales, skus: [a, b]}
    steps: [call: {wf.call: ./NAME_child.yaml, with: {line: 2, email: "{{ inputs.email }}"}}]
    """)
    parent = shop.start({"order": f'{shop.name}/"é', "line": 1, "email": "ada@example.com"})
    parent.result(timeout=40)
    found, _ = shop.client.runs(labels={"order": f'{shop.name}/"é'})
    assert (found.parent, found.labels) == (parent.id, {"line": "2", "order": f'{shop.name}/"é'})


def test_a_retry_inherits_all_but_what_it_changes(shop):
    shop.deploy(ORDER)
    failed = shop.start({"order": 13, "note": "rush"})
    with pytest.raises(RunFailed):
        failed.result(timeout=40)
    against = shop._deployment.write(f"name: {shop.name}\n" + ORDER.replace("invoice", "bill"))
    retry = failed.retry(inputs={"order": 14, "note": "x" * 100}, against=against).run
    assert shop.runs()[0].labels == {"bill": "INV-14", "invoice": "INV-13", "order": "14"}
    assert ids(shop, search="INV-13") == [retry.id, failed.id]


def test_nothing_sensitive_is_a_label_however_it_travels(shop):
    heard, called = f"{shop.name}_heard", f"{shop.name}_called"
    shop._deployment.write("inputs: {said: string, n: int}\nsteps: []", called)
    listener = f"""
    on: {{event.received: {{name: {shop.name}.said}}, as: news, queue_by: string(news.said)}}
    x-labels: {{loud: "{{{{ upper(string(news.said)) }}}}"}}
    steps: []
    """
    shop.client.deploy(shop._deployment.write(listener, heard))
    shop.deploy("""
    inputs:
      word: {type: string, required: true, sensitive: true}
      few: {type: int, sensitive: true}
      n: int
    x-labels:
      loud: "{{ upper(inputs.word) }}"
      text: "is {{ inputs.word }}"
      length: "{{ len(inputs.word) }}"
      guess: "{{ inputs.word == 'a' }}"
      choice: "{{ inputs.word > 'a' ? 'late' : 'early' }}"
      some: ["{{ inputs.word }}", open]
    steps:
      - call: {wf.call: ./NAME_called.yaml, with: {said: "{{ lower(inputs.word) }}", n: 2}}
      - tell: {event.emit: {name: NAME.said, payload: {said: "{{ inputs.word }}", few: "{{ inputs.few }}"}}}
    """)
    shop.start({"word": WORD, "few": 123, "n": 1}).result(timeout=40)
    shop.until(lambda: shop.client.runs(workflow=heard).items)
    labels = [run.labels for name in (shop.name, called, heard) for run in shop.client.runs(workflow=name)]
    assert labels == [{"some": "open", "n": "1"}, {"n": "2", "some": "open"}, {}]
    assert not shop.client.runs(search=WORD).items
