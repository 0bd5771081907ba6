"""The static rules of the `states` form."""

import pytest

from tests.formats.checks import REFERENCE, STRUCTURE, TYPE, refused, type_of, valid, warnings
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Const, MakeMap

END = "end: {final: true}"
COUNTED = "end: {final: true, accepts: {n: {type: int, required: true}, s: string}}"


def machine(start, *others):
    return f"initial: start\nstates:\n  start: {{{start}}}\n" + "".join(
        f"  {state}\n" for state in others or [END]
    )


def test_a_state_keeps_its_ways_out():
    start = """steps: [x: 1], next: [{when: x > 1, goto: end}],
      on: {paid: {shop.ticket: null, match: {id: 7}, lookback: 1h, when: paid.id > x, goto: end}},
      after: {for: 1d, goto: start}"""
    state = valid(machine(start)).workflow.body.states["start"]
    assert state.after == nodes.After(Const("P1D"), nodes.Transition("start"))
    assert state.on["paid"].subscription.match == {"id": Const(7)}
    assert (state.next[0].goto, state.on["paid"].transition.when is not None, state.final) == (
        "end",
        True,
        False,
    )


@pytest.mark.parametrize(
    "start", ["", "steps: []", "next: [{when: run.dry_run, goto: end}]", "on: {}", "next: []"]
)
def test_a_state_that_is_not_final_needs_a_sure_way_out(start):
    refused(STRUCTURE, machine(start), "way out")


@pytest.mark.parametrize("way", ["next: [goto: end]", "after: {for: 1s, goto: end}"])
def test_a_final_state_has_no_way_out(way):
    refused(STRUCTURE, machine(f"final: true, {way}"), "final")


def test_every_state_is_reachable():
    refused(STRUCTURE, machine("next: [goto: end]", END, "lost: {next: [goto: end]}"), "`lost`")


def test_an_unknown_state_is_reported_without_calling_others_unreachable():
    refused(REFERENCE, machine("next: [goto: ned]"), "`end`")
    refused(REFERENCE, machine("next: [goto: end]").replace("initial: start", "initial: strat"), "`start`")


def test_the_initial_state_requires_nothing():
    refused(STRUCTURE, machine("accepts: {n: {type: int, required: true}}, next: [goto: end]"), "initial")


@pytest.mark.parametrize(
    ("code", "into"),
    [
        (STRUCTURE, ""),
        (STRUCTURE, "into: {n: 1, m: 2}"),
        (TYPE, "into: {n: x}"),
        (TYPE, "into: {n: 1, s: null}"),
        (STRUCTURE, "into: 1"),
    ],
)
def test_into_satisfies_the_target_s_accepts(code, into):
    refused(code, machine(f"next: [{{goto: end, {into}}}]", COUNTED))


def test_a_nullable_value_may_go_to_an_optional_field():
    body = valid(machine("next: [{goto: end, into: {n: 1, s: '{{ run.parent }}'}}]", COUNTED)).workflow.body
    assert body.states["start"].next[0].into.omit_null == ("s",)


def test_a_rule_s_test_narrows_its_into():
    valid(
        machine(
            "accepts: {m: int}, next: [{when: m != null, goto: end, into: {n: '{{ m }}'}}, goto: start]",
            COUNTED,
        )
    )


def test_a_payload_is_bound_only_for_its_own_transition():
    event = "on: {e: {shop.ticket: null, goto: end, into: {n: '{{ e.id }}'}}}"
    valid(machine(event, COUNTED))
    refused(REFERENCE, machine(f"{event}, steps: [x: '{{{{ e }}}}']", COUNTED))


def test_a_subscription_does_not_see_the_state_s_steps():
    refused(
        REFERENCE,
        machine("steps: [x: 1], on: {e: {shop.ticket: null, match: {id: '{{ x }}'}, goto: end}}"),
        "subscribed",
    )


def test_each_entry_is_a_fresh_scope():
    refused(
        REFERENCE, machine("steps: [x: 1], next: [goto: end]", "end: {final: true, steps: [y: '{{ x }}']}")
    )


def test_current_counts_entries_and_names_the_state():
    text = machine("final: true, steps: [c: '{{ current }}']", "")
    assert type_of("c", text) == "{index: int, state: enum[start]}"


def test_outputs_see_the_join_of_the_final_scopes():
    finals = (
        "one: {final: true, accepts: {n: {type: int, default: 1}}, steps: [x: a]}",
        "two: {final: true, steps: [n: 1.5]}",
    )
    text = machine("steps: [early: 1], next: [{when: run.dry_run, goto: one}, goto: two]", *finals)
    assert (type_of("n", text), type_of("x", text)) == ("number", "string?")
    assert valid(text + "outputs: {}").workflow.body.result_names == ("n", "x")
    refused(REFERENCE, text + "outputs: {a: '{{ early }}'}", "not final")


def test_final_scopes_must_join_only_if_there_are_outputs():
    text = machine(
        "next: [{when: run.dry_run, goto: one}, goto: two]",
        "one: {final: true, steps: [n: 1]}",
        "two: {final: true, steps: [n: x]}",
    )
    assert valid(text).workflow.body.result == MakeMap({})
    refused(TYPE, text + "outputs: {a: '{{ n }}'}", "do not join")


@pytest.mark.parametrize(
    "start",
    [
        "after: {goto: end}",
        "after: {for: 1s}",
        "after: {for: 1s, goto: end, when: true}",
        "next: {goto: end}",
        "on: {e: {goto: end}}",
        "on: {e: {shop.ticket: null}}",
        "nxt: [goto: end]",
    ],
)
def test_each_key_has_its_shape(start):
    refused(STRUCTURE, machine(start))


def test_a_rule_after_one_without_a_test_is_warned_of():
    assert warnings(machine("next: [goto: end, goto: start]")) == ["warning.unreachable"]
