"""What guards and failure handlers do to a step's binding, and what each handler sees."""

import pytest

from tests.formats.checks import (
    REFERENCE,
    STRUCTURE,
    TYPE,
    first_step,
    refused,
    steps,
    type_of,
    valid,
    warnings,
)
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Cast

LOOK = "steps: [look: {shop.lookup: {what: x}}], done: look.present"


def write(modifiers):
    return steps(f"w: {{shop.write: {{what: x}}, {modifiers}}}", before="inputs: {s: string, j: json}")


@pytest.mark.parametrize(
    ("modifiers", "expected"),
    [
        ("on_unknown: fail", "string"),
        ("when: true", "string?"),
        ("on_fail: fail", "string"),
        ("on_fail: continue", "string?"),
        ("on_fail: {steps: [], then: fail}", "string"),
        ("on_fail: {steps: [], then: continue}", "string?"),
        ("catch: [value: {id: x}]", "string"),
        ("catch: [steps: []]", "string?"),
        ("catch: [{code: a.b, value: {id: x}}, value: null]", "string?"),
        ("catch: [value: {other: 1}]", "string?"),
        ("catch: [value: '{{ inputs.j }}']", "json"),
        (f"reconcile: {{{LOOK}, value: {{id: x}}}}", "string"),
        (f"reconcile: {{{LOOK}}}", "string?"),
    ],
)
def test_a_binding_is_nullable_exactly_when_the_run_can_go_on_without_it(modifiers, expected):
    assert type_of("w.id", write(modifiers)) == expected


@pytest.mark.parametrize("recovery", ["compensate", "hold", "none"])
def test_recovery_changes_no_type(recovery):
    text = steps(f"p: {{wf.parallel: {{b: [x: 1]}}, recovery: {recovery}}}")
    assert (type_of("p.b.x", text), first_step(text).recovery) == ("int", recovery)
    assert first_step(steps("p: {wf.parallel: {b: []}}")).recovery is None


def test_a_catch_value_must_join_the_step_s_type():
    refused(TYPE, write("catch: [value: {id: 5}]"), "join")


def test_a_catch_literal_keeps_the_step_s_enum_and_time_types():
    text = steps("r: {shop.rank: null, catch: [value: {priority: low, at: '2026-01-01T00:00:00Z'}]}")
    assert type_of("r", text) == "{priority: enum[low, high], at: timestamp}"


def test_codes_are_one_glob_or_several_and_default_to_all():
    step = first_step(write("catch: [code: a.*, code: [b.c, d.e], {}]"))
    assert [handler.codes for handler in step.catch] == [("a.*",), ("b.c", "d.e"), ("*",)]
    assert warnings(write("catch: [{}, code: a.b]")) == ["warning.unreachable"]


@pytest.mark.parametrize(
    "modifier", ["catch: [{steps: STEPS, value: {id: '{{ c }}'}}]", "on_fail: {steps: STEPS}"]
)
def test_a_handler_sees_error_and_not_its_own_step(modifier):
    valid(write(modifier.replace("STEPS", "[c: '{{ upper(error.code) }}']")))
    refused(REFERENCE, write(modifier.replace("STEPS", "[c: '{{ w.id }}']")))


def test_on_fail_is_lowered_in_its_three_forms():
    assert first_step(write("on_fail: fail")).on_fail is None
    assert first_step(write("on_fail: continue")).on_fail == nodes.OnFail(then="continue")
    assert first_step(write("on_fail: {steps: [a: 1]}")).on_fail.then == "fail"


def test_undo_sees_its_own_step_non_null_and_no_error():
    valid(write("when: run.dry_run, on_fail: continue, undo: [u: {shop.write: {what: '{{ w.id }}'}}]"))
    refused(REFERENCE, write("undo: [u: '{{ error }}']"))


def test_undo_may_meet_null_after_a_reconcile_without_a_value():
    refused(TYPE, write(f"reconcile: {{{LOOK}}}, undo: [u: {{shop.write: {{what: '{{{{ w.id }}}}'}}}}]"))


def test_a_reconcile_value_stands_in_for_the_action_s_output():
    assert isinstance(
        first_step(write(f"reconcile: {{{LOOK}, value: '{{{{ inputs.j }}}}'}}")).reconcile.value, Cast
    )
    refused(TYPE, write(f"reconcile: {{{LOOK}, value: {{id: 5}}}}"))


def test_reconcile_only_reads_at_any_depth(tmp_path):
    writes = "[again: {shop.write: {what: x}}]"
    (tmp_path / "child.yaml").write_text(f"steps: {writes}")
    for inner in (writes, f"[r: {{wf.repeat: {writes}, max: 1}}]", "[c: {wf.call: child.yaml}]"):
        refused(
            STRUCTURE,
            write(f"reconcile: {{steps: {inner}, done: true}}"),
            "only read",
            path=tmp_path / "f.yaml",
        )


@pytest.mark.parametrize(
    "modifier",
    [
        "on_unknown: skip",
        "on_fail: stop",
        "on_fail: [a: 1]",
        "on_fail: {then: retry}",
        "catch: {code: a}",
        "catch: [code: []]",
        "catch: [code: 5]",
        "undo: {a: 1}",
        "reconcile: {steps: []}",
        "reconcile: true",
    ],
)
def test_each_modifier_has_its_shape(modifier):
    refused(STRUCTURE, write(modifier))


def test_a_guard_narrows_all_of_its_step_and_nothing_after_it():
    use = "[u: '{{ upper(inputs.s) }}']"
    guarded = write(f"when: inputs.s != null, undo: {use}, on_fail: {{steps: {use}}}, catch: [steps: {use}]")
    assert type_of("inputs.s", guarded) == "string?"


def test_a_number_where_a_map_belongs_is_told_the_keys_that_it_takes():
    refused(STRUCTURE, write("retry: 3"), "It takes `attempts`, `backoff`")
