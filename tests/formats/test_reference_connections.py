"""The reference's Connection Selection."""

import pytest

from tests.formats.checks import (
    CONNECTION,
    STRUCTURE,
    TYPE,
    first_step,
    refused,
    steps,
    type_of,
    valid,
)
from tests.support.catalog import MemoryCatalog
from workfile_celery.plan import types
from workfile_celery.plan.manifest import ConnectionInfo


def crm(*connections):
    return MemoryCatalog(
        configured=[ConnectionInfo(**{"connector": "crm", **fields}) for fields in connections]
    )


CONTACT = {"contact": {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}}
# Each use of a connection, and how to find the one that was selected.
USES = {
    "action": ("steps: [a: {crm.query: {sql: x}, SELECTOR}]", lambda w: w.body.steps[0]),
    "trigger": ("on: {crm.changed: null, SELECTOR}\nsteps: []", lambda w: w.triggers[0]),
    "wait": (
        "steps: [w: {wf.wait_for: {crm.changed: null}, SELECTOR}]",
        lambda w: w.body.steps[0].subscription,
    ),
    "state": (
        "initial: a\nstates: {a: {on: {e: {crm.changed: null, goto: a, SELECTOR}}}}",
        lambda w: w.body.states["a"].on["e"].subscription,
    ),
}


class TestConnectionSelection:
    @pytest.fixture(params=USES)
    def use(self, request):
        text, find = USES[request.param]
        return lambda selector="": text.replace("SELECTOR", selector), find

    def test_the_selector_outranks_the_default(self, use):
        text, find = use
        catalog = crm({"name": "eu", "default": True}, {"name": "us"})
        assert find(valid(text(), catalog=catalog).workflow).connection == "eu"
        assert find(valid(text("connection: us"), catalog=catalog).workflow).connection == "us"

    def test_a_sole_connection_is_the_default(self, use):
        text, find = use
        assert find(valid(text(), catalog=crm({"name": "eu"})).workflow).connection == "eu"

    def test_a_selector_is_a_literal_that_is_not_empty(self, use):
        for selector in ("''", "'{{ run.id }}'", "'eu-{{ 1 }}'", "5", "null"):
            refused(STRUCTURE, use[0](f"connection: {selector}"), catalog=crm({"name": "eu"}))

    @pytest.mark.parametrize(
        ("selector", "connections", "mentions"),
        [
            ("", [], "no connection"),
            ("connection: eur", [{"name": "eu"}], "`eu`"),
            ("", [{"name": "eu"}, {"name": "us"}], "eu, us"),
            ("", [{"name": "eu", "default": True}, {"name": "us", "default": True}], "eu, us"),
            ("", [{"name": "eu", "problem": "It lacks a token."}], "lacks a token"),
            ("connection: eu", [{"name": "eu", "connector": "shop"}], "`shop`"),
        ],
    )
    def test_a_connection_that_cannot_be_selected_is_unsupported(self, use, selector, connections, mentions):
        refused(CONNECTION, use[0](selector), mentions, catalog=crm(*connections))

    def test_the_connection_has_the_scopes_that_the_action_needs(self):
        text = steps("a: {crm.save: {fields: {}}}")
        valid(text, catalog=crm({"name": "eu", "scopes": frozenset({"write"})}))
        refused(CONNECTION, text, "write", catalog=crm({"name": "eu", "scopes": frozenset({"read"})}))

    def test_an_implicit_connection_has_its_connector_s_name_and_is_not_recorded(self):
        assert first_step(steps("a: {time.now: null, connection: time}")).connection is None

    @pytest.mark.parametrize(
        "text",
        [
            "steps: [a: {time.now: {connection: time}}]",
            "on: {shop.ticket: {connection: shop}}\nsteps: []",
            "steps: [a: {wf.wait_for: {shop.ticket: null, connection: shop}}]",
        ],
    )
    def test_connection_is_a_sibling_and_never_a_member(self, text):
        refused(STRUCTURE, text, "beside")

    def test_the_selected_overlay_governs_regions(self):
        catalog = crm({"name": "eu", "overlay": CONTACT}, {"name": "us"})
        text = steps("a: {crm.save: {fields: {age: AGE}}, connection: WHERE}")
        typed, untyped = text.replace("WHERE", "eu"), text.replace("WHERE", "us")
        assert type_of("a.fields.age", typed.replace("AGE", "3"), catalog=catalog) == "int"
        assert type_of("a.fields.age", untyped.replace("AGE", "old"), catalog=catalog) == "json"
        refused(TYPE, typed.replace("AGE", "old"), catalog=catalog)

    def test_an_overlay_governs_a_trigger_s_payload(self):
        text = "on: {crm.changed: null}\nsteps: []"
        assert type_of("contact.age", text, catalog=crm({"name": "eu", "overlay": CONTACT})) == "int"

    def test_the_plan_records_types_that_depend_on_the_overlay(self):
        text = steps("a: {crm.save: {fields: {age: 3}}}")
        step = first_step(text, catalog=crm({"name": "eu", "overlay": CONTACT}))
        assert (step.connection, types.describe(step.output)) == ("eu", "{fields: {age: int}}")
        assert step.input.fields["fields"].type == step.output.fields["fields"].type
        plain = first_step(text, catalog=crm({"name": "eu"}))
        assert (plain.input, plain.output) == (None, None)

    def test_a_faulty_overlay_is_the_deployment_s_fault(self):
        catalog = crm({"name": "eu", "overlay": {"contact": {"type": "thing"}}})
        refused(CONNECTION, steps("a: {crm.save: {fields: {}}}"), "overlay", catalog=catalog)

    def test_a_missing_connection_does_not_make_its_regions_invalid(self):
        refused(CONNECTION, "on: {crm.changed: null, queue_by: contact.age}\nsteps: []")
