"""The reference's Names and Bindings. Each class is one of its sections."""

import pytest

from tests.formats.checks import REFERENCE, STRUCTURE, refused, steps, type_of, valid

TWO_TRIGGERS = (
    "on: [{shop.ticket: null, as: p, into: {NAME: 1}}, {shop.ticket: null, as: q, into: {NAME: 2}}]"
)
BINDING_POSITIONS = {
    "step id": "steps: [NAME: 1]",
    "trigger as": "on: {shop.ticket: null, as: NAME}\nsteps: []",
    "output": "steps: []\noutputs: {NAME: 1}",
    "stop result": "steps: [s: {wf.stop: null, result: {NAME: 1}}]",
    "render with": "steps: [r: {wf.render: x, with: {NAME: 1}}]",
    "render part": "steps: [r: {wf.render: {NAME: x}}]",
    "each block": "steps: [r: {wf.render: '{{#each [1] as NAME}}x{{/each}}'}]",
    "state input": "initial: a\nstates: {a: {final: true, accepts: {NAME: int}}}",
    "for_each as": "steps: [e: {wf.for_each: [1], as: NAME, steps: []}]",
    "branch": "steps: [p: {wf.parallel: {NAME: []}}]",
    "subscription": "initial: a\nstates: {a: {on: {NAME: {shop.ticket: null, goto: a}}}}",
}
OTHER_DECLARED_NAMES = {
    "workflow": "name: NAME\nsteps: []",
    "input": "inputs: {NAME: int}\nsteps: []",
    "schema": "schemas: {NAME: {type: object}}\nsteps: []",
    "state": "initial: NAME\nstates: {NAME: {final: true}}",
}


class TestNameSyntaxAndReservedNames:
    @pytest.mark.parametrize("position", BINDING_POSITIONS | OTHER_DECLARED_NAMES)
    def test_every_declared_name_follows_the_syntax(self, position):
        text = (BINDING_POSITIONS | OTHER_DECLARED_NAMES)[position]
        valid(text.replace("NAME", "A_1" + "b" * 61))
        for name in ("_a", "a" * 65):
            refused(STRUCTURE, text.replace("NAME", name))

    @pytest.mark.parametrize("position", BINDING_POSITIONS)
    @pytest.mark.parametrize("name", ["run", "inputs", "trigger", "current", "error"])
    def test_a_reserved_name_is_refused_in_every_binding_position(self, position, name):
        refused(STRUCTURE, BINDING_POSITIONS[position].replace("NAME", name), "reserved")

    @pytest.mark.parametrize("name", ["true", "'false'", "null", "in"])
    def test_the_words_of_expressions_are_reserved_too(self, name):
        refused(STRUCTURE, f"steps: [{name}: 1]", "reserved")

    def test_a_name_in_a_trigger_s_into_is_a_binding_position(self):
        valid(TWO_TRIGGERS.replace("NAME", "who") + "\nsteps: []")
        refused(STRUCTURE, TWO_TRIGGERS.replace("NAME", "p") + "\nsteps: []")

    def test_a_derived_part_name_is_a_binding_position(self, tmp_path):
        (tmp_path / "error.txt").write_text("x")
        refused(STRUCTURE, steps("r: {wf.render: [error.txt]}"), "reserved", path=tmp_path / "flow.yaml")

    @pytest.mark.parametrize("position", OTHER_DECLARED_NAMES)
    def test_other_declared_names_may_be_reserved_words(self, position):
        valid(OTHER_DECLARED_NAMES[position].replace("NAME", "error"))

    @pytest.mark.parametrize("name", ["status", "event"])
    def test_a_step_cannot_collide_with_a_member_that_its_construct_creates(self, name):
        refused(STRUCTURE, steps(f"w: {{wf.wait_for: {{shop.ticket: null}}, steps: [{name}: 1]}}"))

    def test_error_has_a_closed_shape_and_is_null_without_a_failure(self):
        text = steps("p: {wf.parallel: {b: []}}")
        assert type_of("p.b.error", text) == "{step: string, code: string, message: string, details: json}?"
        refused(REFERENCE, text + "outputs: {a: '{{ p.b.error.stack }}'}")

    @pytest.mark.parametrize("first", ["1", "{wf.wait: {for: 1s}}"])
    def test_step_ids_are_unique_in_their_list(self, first):
        assert refused(STRUCTURE, steps(f"a: {first}", "a: 2"), "already").line == 4

    @pytest.mark.parametrize(
        "inner",
        [
            "{wf.for_each: [1], as: a, steps: []}",
            "{wf.for_each: [1], as: n, steps: [n: 1]}",
            "{wf.repeat: [a: 2], max: 1}",
            "{wf.parallel: {l: [a: 2]}}",
            "{wf.choose: [{when: true, steps: [a: 2]}]}",
            "{wf.route: true, cases: {true: [a: 2]}, else: []}",
            "{wf.render: x, with: {a: 2}}",
            "{wf.render: '{{#each [1] as a}}x{{/each}}'}",
            "{time.now: null, undo: [b: 2]}",
            "{time.now: null, catch: [steps: [a: 2]]}",
        ],
    )
    def test_an_inner_scope_cannot_shadow(self, inner):
        refused(STRUCTURE, steps("a: 1", f"b: {inner}"))

    def test_a_name_that_is_not_yet_visible_is_free(self):
        assert type_of("a.last.b", steps("a: {wf.repeat: [a: 1, b: x], max: 1}", "b: 1")) == "string"


class TestSingleAssignment:
    @pytest.mark.parametrize(
        "text",
        [
            "on: {shop.ticket: null}\nsteps: [ticket: 1]",
            TWO_TRIGGERS.replace("NAME", "who") + "\nsteps: [who: 1]",
            "initial: a\nstates: {a: {final: true, accepts: {n: int}, steps: [n: 1]}}",
            "initial: a\nstates: {a: {steps: [e: 1], on: {e: {shop.ticket: null, goto: a}}}}",
        ],
    )
    def test_no_two_declarations_create_one_binding(self, text):
        refused(STRUCTURE, text, "already")


class TestScopes:
    def test_a_step_sees_earlier_and_enclosing_bindings(self):
        text = steps("a: 1", "r: {wf.repeat: [b: '{{ a }}', c: '{{ a + b }}'], max: 1}")
        assert type_of("r.last.c", text) == "int"

    def test_a_later_step_is_not_in_scope(self):
        refused(REFERENCE, steps("a: '{{ b }}'", "b: 1"), "later step")

    def test_a_step_cannot_read_itself(self):
        refused(REFERENCE, steps("a: '{{ a }}'"), "this step")

    def test_a_nested_binding_is_read_through_its_construct(self):
        choose = "c: {wf.choose: [{when: true, steps: [x: 1]}], else: [x: 2]}"
        assert type_of("c.x", steps(choose)) == "int"
        refused(REFERENCE, steps(choose, "b: '{{ x }}'"), "`c`")

    @pytest.mark.parametrize("name", ["x", "l"])
    def test_concurrent_siblings_cannot_read_each_other(self, name):
        refused(REFERENCE, steps(f"p: {{wf.parallel: {{l: [x: 1], r: [y: '{{{{ {name} }}}}']}}}}"), "branch")

    @pytest.mark.parametrize("name", ["current", "error", "trigger"])
    def test_a_contextual_name_is_bound_only_in_its_context(self, name):
        refused(REFERENCE, steps(f"a: '{{{{ {name} }}}}'"), "only")


class TestStepPaths:
    @pytest.mark.parametrize("name", ["a.b", "a[0]", "(undo)"])
    def test_no_id_can_imitate_a_path(self, name):
        refused(STRUCTURE, steps(f"'{name}': 1"))
