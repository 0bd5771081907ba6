"""The reference's Triggers, as far as validation sees them. Each class is one of its sections."""

import pytest

from tests.formats.checks import (
    CONNECTION,
    REFERENCE,
    RESOLUTION,
    STRUCTURE,
    TYPE,
    refused,
    steps,
    type_of,
    valid,
)
from tests.support.catalog import RECEIPT, MemoryCatalog, connectors, trigger
from workfile_celery.plan import types
from workfile_celery.plan.canonical import digest
from workfile_celery.plan.expressions import Cast, Const, MakeMap
from workfile_celery.plan.workflow import Batch

INPUTS = "inputs: {region: {type: string, required: true}, j: json}\n"


def on(keys="", operation="shop.ticket: null"):
    return f"{INPUTS}on: {{{operation}, {keys}}}\nsteps: [first: 1]"


def on_two(one="", other=""):
    entries = f"{{shop.ticket: null, as: a, {one}}}, {{schedule.every: {{interval: 1h}}, as: b, {other}}}"
    return f"{INPUTS}on: [{entries}]\nsteps: []"


def entry(text, **options):
    return valid(text, **options).workflow.triggers[0]


class TestTriggerDeclarations:
    def test_on_is_one_entry_or_a_list_of_them(self):
        listed = valid("on: [shop.ticket: null]\nsteps: []")
        assert digest(listed) == digest(valid("on: {shop.ticket: null}\nsteps: []"))

    @pytest.mark.parametrize("declared", ["[]", "null", "shop.ticket", "[shop.ticket]"])
    def test_on_is_nothing_else(self, declared):
        refused(STRUCTURE, f"on: {declared}\nsteps: []")

    @pytest.mark.parametrize("declared", ["{as: a}", "{shop.ticket: null, schedule.every: {interval: 1h}}"])
    def test_an_entry_has_exactly_one_trigger(self, declared):
        refused(STRUCTURE, f"on: {declared}\nsteps: []", "exactly one")

    def test_an_entry_is_closed_but_for_extensions(self):
        refused(STRUCTURE, on("priority: 1"))
        assert digest(valid(on("x-team.lead: me"))) == digest(valid(on()))

    @pytest.mark.parametrize("operation", ["nope.ticket", "shop.tickets", "shop.add"])
    def test_the_trigger_resolves_from_a_manifest(self, operation):
        refused(
            RESOLUTION, on("when: ticket.id > 1", f"{operation}: null") + "\noutputs: {a: '{{ ticket }}'}"
        )

    @pytest.mark.parametrize("config", ["1h", "[1h]"])
    def test_the_configuration_is_a_map_or_null(self, config):
        refused(STRUCTURE, on(operation=f"schedule.every: {config}"), "map")


CONFIGURED = [
    "on: {event.received: CONFIG}\nsteps: [first: x]",
    "on: {shop.ticket: null}\nsteps: [first: x, w: {wf.wait_for: {event.received: CONFIG}}]",
    "initial: a\nstates: {a: {accepts: {first: string}, on: {e: {event.received: CONFIG, goto: a}}}}",
]


@pytest.mark.parametrize("place", CONFIGURED, ids=["trigger", "wait", "state"])
class TestTriggerConfiguration:
    @pytest.mark.parametrize(
        ("code", "config"), [(STRUCTURE, "{name: a, topic: b}"), (STRUCTURE, "null"), (TYPE, "{name: 5}")]
    )
    def test_fields_are_validated_against_the_manifest(self, place, code, config):
        refused(code, place.replace("CONFIG", config))

    def test_expressions_see_inputs(self, place):
        valid(INPUTS + place.replace("CONFIG", "{name: 'order.{{ inputs.region }}'}"))

    @pytest.mark.parametrize("name", ["first", "run.id", "event.name", "ticket.customer", "trigger.name"])
    def test_expressions_see_nothing_else(self, place, name):
        refused(REFERENCE, place.replace("CONFIG", f"{{name: '{{{{ {name} }}}}'}}"))

    def test_the_connector_checks_literals(self, place):
        catalog = MemoryCatalog(checks={"event.received": lambda given: [("name", f"No {given['name']}.")]})
        refused(STRUCTURE, place.replace("CONFIG", "{name: spaces}"), "No spaces.", catalog=catalog)


class TestTriggerBindingsAndDeploymentInputs:
    def test_an_absent_configuration_is_the_empty_map(self):
        assert entry(on()).config == entry(on(operation="shop.ticket: {}")).config == MakeMap({})

    def test_as_replaces_the_default_name(self):
        assert type_of("ticket.id", on()) == type_of("opened.id", on("as: opened")) == "int"
        refused(REFERENCE, on("as: opened") + "\noutputs: {a: '{{ ticket }}'}")

    def test_the_plan_holds_the_declared_payload_type(self):
        schemas = "schemas: {Order: {properties: {n: {type: integer, minimum: 1}}}}\n"
        declared = entry(schemas + on(operation="event.received: {name: a, schema: Order}"))
        assert declared.payload.fields["n"].type == types.Refined(types.INT, {"minimum": 1})
        assert declared.config == MakeMap({"name": Const("a")})

    def test_without_on_there_is_no_trigger(self):
        refused(REFERENCE, steps("a: '{{ trigger.name }}'"), "`on`")

    def test_trigger_is_a_closed_object_that_names_the_payload_binding(self):
        assert type_of("trigger", on("as: opened")) == "{name: enum[opened]}"
        assert type_of("trigger", on_two()) == "{name: enum[a, b]}"

    def test_several_payloads_are_each_nullable(self):
        assert type_of("[a.id]", on_two()) == "list[int?]"

    def test_several_entries_each_declare_a_distinct_as(self):
        refused(STRUCTURE, on_two().replace("as: a,", ""), "`as`")
        refused(STRUCTURE, on_two().replace("as: b", "as: a"), "already")

    def test_a_collision_is_never_resolved_implicitly(self):
        refused(STRUCTURE, "on: {shop.ticket: null}\nsteps: [ticket: 1]", "`as`")
        valid("on: {shop.ticket: null, as: opened}\nsteps: [ticket: 1]")
        catalog = MemoryCatalog(connectors(trigger("ci.done", RECEIPT, "run")))
        refused(STRUCTURE, "on: {ci.done: null}\nsteps: []", "`as`", catalog=catalog)

    def test_inputs_are_available_to_guards_and_keys(self):
        keys = "when: inputs.region == 'eu', queue_by: inputs.region, "
        keys += "batch: {size: 2, partition_by: inputs.region}"
        assert entry(on(keys)).queue_by == entry(on(keys)).batch.partition_by

    def test_into_binds_the_join_of_each_leaf_without_new_nullability(self):
        text = on_two(
            "into: {n: '{{ a.id }}', who: {note: '{{ a.note }}'}}", "into: {n: 0.5, who: {note: x}}"
        )
        assert (type_of("n", text), type_of("who", text)) == ("number", "{note: string?}")

    def test_if_one_entry_has_into_all_do(self):
        refused(STRUCTURE, on_two("into: {n: 1}"), "needs it too")

    @pytest.mark.parametrize(
        ("one", "other"),
        [
            ("{n: 1}", "{m: 1}"),
            ("{n: 1}", "{n: 1, m: 1}"),
            ("{n: {x: 1}}", "{n: {y: 1}}"),
            ("{n: {x: 1}}", "{n: 1}"),
        ],
    )
    def test_every_into_has_the_same_names_and_nested_keys(self, one, other):
        refused(STRUCTURE, on_two(f"into: {one}", f"into: {other}"), "same names")

    def test_leaves_that_do_not_join_are_invalid(self):
        refused(TYPE, on_two("into: {n: {x: 1}}", "into: {n: {x: one}}"), "do not join")

    @pytest.mark.parametrize("name", ["b", "run.id", "trigger.name"])
    def test_into_sees_only_its_own_payload_and_inputs(self, name):
        refused(REFERENCE, on_two(f"into: {{n: '{{{{ {name} }}}}'}}", "into: {n: '{{ inputs.region }}'}"))

    def test_a_single_trigger_has_no_into(self):
        refused(STRUCTURE, on("into: {n: 1}"), "several")


class TestTriggerGuards:
    @pytest.mark.parametrize("name", ["run.dry_run", "first == 1", "trigger.name == 'ticket'"])
    def test_a_guard_sees_only_its_payload_and_inputs(self, name):
        refused(REFERENCE, on(f"when: {name}"), "before a run")

    def test_a_guard_does_not_see_another_entry_s_payload(self):
        refused(REFERENCE, on_two("when: b != null"))

    @pytest.mark.parametrize("guard", ["ticket.id", "ticket.note", "'{{ ticket }}'", "null"])
    def test_a_guard_is_a_bool(self, guard):
        refused(TYPE, on(f"when: {guard}"))

    def test_a_json_guard_is_checked_when_it_is_evaluated(self):
        guard = entry(on("when: inputs.j")).when
        assert isinstance(guard, Cast)
        assert guard.to == types.BOOL


class TestQueueingOverlapAndBatching:
    @pytest.mark.parametrize(
        "key", ["ticket.id", "ticket.priority", "ticket.id > 1", "'{{ ticket.id }}-x'", "1.5"]
    )
    def test_queue_by_is_a_scalar(self, key):
        assert entry(on(f"queue_by: {key}")).queue_by is not None

    @pytest.mark.parametrize("key", ["ticket", "ticket.note", "inputs.j", "[1]", "null"])
    def test_queue_by_is_nothing_else(self, key):
        refused(TYPE, on(f"queue_by: {key}"), "scalar")

    def test_a_batched_queue_key_sees_the_list(self):
        valid(on("batch: {size: 2}, queue_by: len(ticket)"))
        refused(REFERENCE, on("batch: {size: 2}, queue_by: ticket.id"))

    def test_overlap_is_the_literal_skip(self):
        assert (entry(on("overlap: skip")).skip_overlap, entry(on()).skip_overlap) == (True, False)
        for value in ("queue", "true", "null", "\"{{ 'skip' }}\""):
            refused(STRUCTURE, on(f"overlap: {value}"))

    def test_a_batch_has_a_size_or_a_wait(self):
        assert entry(on("batch: {size: 2}")).batch == Batch(size=2)
        assert entry(on("batch: {max_wait: 0s}")).batch == Batch(max_wait_ms=0)
        refused(STRUCTURE, on("batch: {partition_by: ticket.id}"), "`size` or `max_wait`")

    @pytest.mark.parametrize(
        "batch",
        [
            "5",
            "{size: 0}",
            "{size: '{{ 2 }}'}",
            "{max_wait: -1s}",
            "{max_wait: '{{ 1s }}'}",
            "{size: 1, by: x}",
        ],
    )
    def test_a_batch_s_fields_have_their_domains(self, batch):
        refused(STRUCTURE, on(f"batch: {batch}"))

    def test_partition_by_and_when_see_one_event(self):
        declared = entry(on("when: ticket.id > 0, batch: {size: 2, partition_by: ticket.customer}"))
        assert declared.batch.partition_by.name == "customer"

    def test_the_run_and_into_see_the_list_of_events(self):
        assert type_of("ticket.map(t, t.id)", on("batch: {size: 2}")) == "list[int]"
        text = on_two("batch: {size: 2}, into: {ids: '{{ a.map(t, t.id) }}'}", "into: {ids: []}")
        assert type_of("ids", text) == "list[int]"

    def test_batch_excludes_overlap(self):
        refused(STRUCTURE, on("batch: {size: 2}, overlap: skip"), "`batch`")


class TestMultipleTriggers:
    def test_every_entry_is_validated(self):
        refused(TYPE, on_two(other="when: b.scheduled_at"))

    def test_an_unsupported_entry_is_never_ignored(self):
        refused(CONNECTION, "on: [{shop.ticket: null, as: a}, {crm.changed: null, as: b}]\nsteps: []")

    def test_steps_can_route_on_the_entry_that_fired(self):
        route = "steps: [r: {wf.route: trigger.name, cases: {a: [x: 1], b: [x: 2]}}]"
        assert type_of("r.x", on_two().replace("steps: []", route)) == "int"
