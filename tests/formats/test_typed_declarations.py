"""`decimal`, `uuid` and `date` as a Workfile declares them, through a stored plan to a run's outputs."""

import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from tests.support.catalog import compile_text
from tests.support.world import World, compile_plan
from workfile_celery.plan.canonical import canonical_json, read_plan
from workfile_celery.plan.typed import to_python

ID = UUID("123e4567-e89b-12d3-a456-426614174000")


def started(text, inputs=None, files=None):
    plan = read_plan(json.loads(canonical_json(compile_plan(text, files))))
    return World(plan).start(inputs or {})


def test_defaults_and_literals_keep_their_digits():
    callee = "{inputs: {fee: {type: decimal, required: true}}, steps: [], outputs: {fee: '{{ inputs.fee }}'}}"
    text = f"""
        inputs:
          rate: {{type: decimal, default: 0.190, minimum: 0, enum: [0.07, 0.19]}}
          id: {{type: uuid, default: {ID.hex.upper()}}}
          days: {{type: "list[date]", default: [2026-01-31]}}
        steps: [{{child: {{wf.call: ./fee.yaml, with: {{fee: 12345678901234567.10}}}}}}]
        outputs: {{all: "{{{{ [inputs.rate, inputs.id, inputs.days[0], child.fee] }}}}"}}
    """
    outputs = to_python(started(text, files={"fee.yaml": callee}).outputs)
    assert repr(outputs["all"]) == repr(
        [Decimal("0.190"), ID, date(2026, 1, 31), Decimal("12345678901234567.10")]
    )


def test_a_schema_may_still_be_named_as_one_of_them():
    text = """
        schemas: {date: {type: object, properties: {day: {type: integer}}}}
        inputs: {when: date}
        steps: []
        outputs: {day: "{{ inputs.when.day }}"}
    """
    assert started(text, {"when": {"day": 7}}).outputs == {"day": 7}


def test_a_uuid_or_a_date_goes_where_a_string_does():
    text = """
        schemas: {Paid: {type: object, properties: {id: {type: string, format: uuid}}}}
        inputs:
          due: {type: date, default: 2026-01-31}
          id: {type: string, default: 123e4567-e89b-12d3-a456-426614174000}
        steps:
          - way: {wf.route: inputs.due, cases: {2026-01-31: [{last: "{{ true }}"}]}, else: []}
          - paid: {wf.wait_for: {event.received: {name: paid, schema: Paid}}, match: {id: "{{ inputs.id }}"}}
        outputs: {last: "{{ way.last }}", id: "{{ paid.event.id }}"}
    """
    world = started(text)
    world.emit("paid", {"id": str(ID)})
    assert to_python(world.outputs) == {"last": True, "id": ID}


@pytest.mark.parametrize(
    ("type", "value", "case", "is_taken"),
    [
        ("uuid", str(ID), ID.hex.upper(), True),
        ("decimal", "19.90", "19.9", True),
        ("decimal", "19.90", "19.99", False),
        ("string", "19.90", "19.9", False),
    ],
)
def test_a_route_over_untyped_data_agrees_with_equality(type, value, case, is_taken):
    text = f"""
        inputs: {{it: {{type: {type}, required: true}}}}
        steps:
          - way:
              wf.route: json(inputs.it)
              cases: {{"{case}": [{{taken: "{{{{ true }}}}"}}]}}
              else: [{{taken: "{{{{ false }}}}"}}]
        outputs: {{both: "{{{{ [way.taken, json(inputs.it) == '{case}'] }}}}"}}
    """
    assert started(text, {"it": value}).outputs == {"both": [is_taken, is_taken]}


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("{type: decimal, default: '19,90'}", "a decimal is like 1234.50"),
        ("{type: decimal, default: 0.001, multipleOf: 0.01}", "multipleOf"),
        ("{type: decimal, maximum: 0.12345678901234567891}", "more digits than a constraint can hold"),
        ("{type: date, default: 2026-02-30}", "no such day"),
        ("{type: uuid, minimum: 1}", "applies only to numbers"),
        ("{type: int, format: date}", "applies only to strings"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(field, cause):
    [fault] = compile_text(f"{{inputs: {{it: {field}}}, steps: []}}").diagnostics
    assert cause in fault.message


def routed(kind, case):
    return f"""
        inputs: {{it: {{type: {kind}, required: true}}}}
        steps: [{{way: {{wf.route: inputs.it, cases: {{"{case}": [{{hit: 1}}]}}, else: [{{hit: 0}}]}}}}]
        outputs: {{hit: "{{{{ way.hit }}}}"}}
    """


@pytest.mark.parametrize("case", [str(ID), str(ID).upper(), ID.hex])
def test_a_route_takes_the_case_of_a_uuid_however_that_is_spelt(case):
    assert started(routed("uuid", case), {"it": str(ID)}).outputs == {"hit": 1}


@pytest.mark.parametrize(("kind", "case"), [("uuid", "123e4567"), ("date", "2026-1-31")])
def test_a_case_that_no_uuid_or_date_can_be_is_refused(kind, case):
    [fault] = compile_text(routed(kind, case)).diagnostics
    assert fault.message == f"The subject is {kind}, and is never `{case}`."
