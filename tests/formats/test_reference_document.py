"""The reference, from Document Structure to Steps. Each class is one of its sections."""

import pytest

from tests.formats.checks import (
    REFERENCE,
    STRUCTURE,
    SYNTAX,
    TYPE,
    UNSUPPORTED,
    compiled,
    first_step,
    refused,
    steps,
    type_of,
    valid,
    warnings,
)
from workfile_celery.plan import types
from workfile_celery.plan.canonical import declares_sensitive, digest
from workfile_celery.plan.conform import Mismatch, conformer
from workfile_celery.plan.expressions import Const, MakeMap

STATES = "states: {a: {final: true}}"


def with_input(declaration, schemas=""):
    return f"{schemas}\ninputs:\n  a: {declaration}\nsteps: []"


def supply(declaration, **inputs):
    return conformer(valid(with_input(declaration)).workflow.inputs)(inputs)


class TestDocumentStructure:
    def test_every_top_level_key_is_accepted(self):
        workflow = valid("""
            workfile: 1
            name: everything
            owner: payments
            version: 7
            on: {shop.ticket: null}
            schemas: {Empty: {type: object}}
            inputs: {n: int}
            outputs: {n: 1}
            recovery: hold
            steps: []
        """).workflow
        assert (workflow.name, workflow.body.recovery) == ("everything", "hold")

    @pytest.mark.parametrize("text", ["name: x", f"steps: []\n{STATES}", "", "[]", "text"])
    def test_a_workfile_has_exactly_one_of_steps_and_states(self, text):
        refused(STRUCTURE, text, "`steps`")

    def test_states_need_initial(self):
        refused(STRUCTURE, STATES, "`initial`")
        assert valid(f"initial: a\n{STATES}").workflow.body.initial == "a"

    def test_steps_forbid_initial(self):
        assert refused(STRUCTURE, "initial: a\nsteps: []", "`initial`").line == 1

    def test_a_duplicate_key_is_refused(self):
        assert refused(SYNTAX, "steps: []\nsteps: []", "Duplicate").line == 2

    def test_an_unknown_key_is_refused(self):
        assert refused(STRUCTURE, "steps: []\noutput: {}", "`outputs`").line == 2

    def test_extension_keys_change_nothing(self):
        assert digest(valid("x-team: {a: '{{ nope }}'}\nsteps: []")) == digest(valid("steps: []"))

    def test_recovery_is_one_of_three_policies(self):
        assert valid("steps: []").workflow.body.recovery == "compensate"
        refused(STRUCTURE, "recovery: undo\nsteps: []")

    def test_a_file_is_one_document(self):
        refused(SYNTAX, "steps: []\n---\nsteps: []", "one YAML document")


class TestFormatVersion:
    @pytest.mark.parametrize("version", ["0", "-1", "'1'", "1.0", "true", "null"])
    def test_the_format_is_a_positive_integer(self, version):
        refused(STRUCTURE, f"workfile: {version}\nsteps: []")

    def test_another_format_is_unsupported_whatever_it_holds(self):
        refused("unsupported.format", "workfile: 2\ntasks: {a: 1}")

    def test_a_file_without_a_format_means_what_format_1_does(self):
        assert valid(steps("a: 1")).workflow == valid(steps("a: 1", before="workfile: 1")).workflow

    def test_the_plan_records_the_revision_and_the_declared_format(self):
        declared, undeclared = valid("workfile: 1\nsteps: []").source, valid("steps: []").source
        assert (declared.declared, undeclared.declared) == ("1", None)
        assert declared.revision == undeclared.revision == "1"

    def test_a_missing_feature_is_unsupported_and_not_invalid(self):
        refused(UNSUPPORTED, steps("a: {wf.agent: Hello, output: {}, max_turns: 1}"))

    def test_invalid_outranks_unsupported(self):
        report = compiled(steps("a: {crm.query: {sql: x}}", "b: '{{ nope }}'"))
        assert (report.verdict, len(report.diagnostics)) == ("invalid", 2)


class TestIdentityAndMetadata:
    @pytest.mark.parametrize("name", ["my-flow", "1st", "''", "[a]", "a" * 65, "é"])
    def test_the_name_follows_the_name_syntax(self, name):
        refused(STRUCTURE, f"name: {name}\nsteps: []")

    def test_the_stem_names_a_workflow_without_a_name(self):
        assert valid("steps: []", path="flows/my café.yml").workflow.name == "my café"

    @pytest.mark.parametrize("name", ["name", "owner", "version", "flow"])
    def test_metadata_binds_nothing(self, name):
        refused(REFERENCE, steps(f"a: '{{{{ {name} }}}}'", before="name: flow\nowner: me\nversion: 1"))

    def test_owner_and_version_are_opaque_and_kept(self):
        workflow = valid("owner: '{{ anyone }}'\nversion: -3\nsteps: []").workflow
        assert (workflow.owner, workflow.version) == ("{{ anyone }}", -3)

    @pytest.mark.parametrize(
        "line", ["owner: 5", "owner: [a]", "version: '1'", "version: 1.5", "version: true"]
    )
    def test_owner_is_a_string_and_version_an_integer(self, line):
        refused(STRUCTURE, f"{line}\nsteps: []")

    def test_run_has_four_typed_members(self):
        expected = "{id: string, started_at: timestamp, dry_run: bool, parent: string?}"
        assert type_of("run", "steps: []") == expected
        refused(REFERENCE, steps("a: '{{ run.name }}'"))


class TestInputs:
    def test_a_declaration_is_a_type_expression_or_a_map(self):
        assert valid(with_input("int")).workflow == valid(with_input("{type: int}")).workflow
        refused(STRUCTURE, with_input("[int]"))
        refused(STRUCTURE, with_input("null"))

    @pytest.mark.parametrize("declaration", ["{required: true}", "{type: int, $ref: A}"])
    def test_a_map_has_exactly_one_of_type_and_ref(self, declaration):
        refused(STRUCTURE, with_input(declaration, "schemas: {A: {type: object}}"), "exactly one")

    def test_an_absent_input_takes_its_default(self):
        assert supply("{type: duration, default: 90m}") == {"a": "PT1H30M"}

    @pytest.mark.parametrize("inputs", [{}, {"a": "1"}, {"a": 1, "b": 2}, {"a": 11}])
    def test_the_declared_type_rejects_missing_wrong_and_undeclared_inputs(self, inputs):
        with pytest.raises(Mismatch):
            supply("{type: int, required: true, maximum: 10}", **inputs)

    def test_inputs_are_visible_from_nested_scopes(self):
        text = steps(
            "p: {wf.parallel: {b: [r: {wf.repeat: [v: '{{ inputs.a }}'], max: 1}]}}",
            before="inputs: {a: int}",
        )
        assert type_of("p.b.r.last.v", text) == "int?"

    def test_an_undeclared_input_cannot_be_read(self):
        refused(REFERENCE, steps("a: '{{ inputs.regoin }}'", before="inputs: {region: string}"), "region")


class TestSchemas:
    ORDER = "schemas: {Order: {type: object, required: [id], properties: {id: {type: integer}}}}"

    @pytest.mark.parametrize("declaration", ["{$ref: Order}", "{$ref: '#/schemas/Order'}", "Order"])
    def test_a_schema_is_available_to_its_file(self, declaration):
        assert type_of("inputs.a.id", with_input(declaration, self.ORDER)) == "int?"

    @pytest.mark.parametrize("schema", ["{type: string}", "{type: array}", "{}", "5"])
    def test_a_named_schema_is_an_object_type(self, schema):
        refused(STRUCTURE, f"schemas: {{A: {schema}}}\nsteps: []")

    def test_an_absent_schema_is_an_error(self):
        refused(REFERENCE, with_input("{$ref: Ordre}", self.ORDER), "`Order`")

    @pytest.mark.parametrize(
        "schema", ["{type: object, defined_by: t}", "{properties: {a: {defined_by: t}}}"]
    )
    def test_a_schema_cannot_declare_defined_by(self, schema):
        refused(STRUCTURE, f"schemas: {{A: {schema}}}\nsteps: []", "manifests")

    def test_a_schema_binds_nothing_and_validates_nothing_until_it_is_used(self):
        refused(REFERENCE, steps("a: '{{ Order }}'", before=self.ORDER))
        assert digest(valid(f"{self.ORDER}\nsteps: []")) == digest(valid("steps: []"))


class TestFieldDeclarations:
    @pytest.mark.parametrize("ref", ["https://example.com/a.json", "other.yaml#/schemas/A", "'#/$defs/A'"])
    def test_a_ref_stays_in_the_file(self, ref):
        refused(REFERENCE, with_input(f"{{$ref: {ref}}}"), "this file")

    @pytest.mark.parametrize("key", ["nullable: true", "properties: {}", "x-note: hi", "defined_by: t"])
    def test_a_declaration_is_closed(self, key):
        refused(STRUCTURE, with_input(f"{{type: json, {key}}}"))

    @pytest.mark.parametrize("key", ["required: yes", "sensitive: 1", "description: 5", "examples: a"])
    def test_each_key_has_its_kind(self, key):
        refused(STRUCTURE, with_input(f"{{type: string, {key}}}"))

    def test_required_excludes_default(self):
        refused(STRUCTURE, with_input("{type: int, required: true, default: 1}"))
        assert supply("{type: int, required: false, default: 1}") == {"a": 1}

    def test_a_default_is_a_literal(self):
        assert supply("{type: string, default: '{{ run.id }}'}") == {"a": "{{ run.id }}"}

    @pytest.mark.parametrize(
        ("declaration", "expected"),
        [
            ("int", "int?"),
            ("{type: int, required: true}", "int"),
            ("{type: int, default: 1}", "int"),
            ("{type: 'int?', default: 1}", "int?"),
        ],
    )
    def test_an_absent_optional_input_reads_as_null(self, declaration, expected):
        assert type_of("inputs.a", with_input(declaration)) == expected

    def test_null_is_supplied_only_where_the_type_admits_it(self):
        assert supply("int?", a=None) == {"a": None}
        with pytest.raises(Mismatch):
            supply("int", a=None)
        refused(TYPE, with_input("{type: int, default: null}"))

    def test_a_nullable_value_for_an_optional_field_is_omitted(self):
        step = first_step(steps("a: {shop.greet: {name: x, title: '{{ run.parent }}'}}"))
        assert step.arguments.omit_null == ("title",)

    @pytest.mark.parametrize("null", ["null", "'{{ null }}'"])
    def test_a_literal_null_is_not_an_omission(self, null):
        refused(TYPE, steps(f"a: {{shop.greet: {{name: x, title: {null}}}}}"))

    @pytest.mark.parametrize("arguments", ["{n: '{{ inputs.a }}'}", "{n: 1, by: '{{ inputs.a }}'}"])
    def test_required_and_defaulted_fields_permit_no_omission(self, arguments):
        refused(TYPE, steps(f"a: {{shop.add: {arguments}}}", before="inputs: {a: int}"))

    def test_a_pattern_is_an_unanchored_search(self):
        assert supply("{type: string, pattern: b}", a="abc") == {"a": "abc"}
        with pytest.raises(Mismatch):
            supply(r"{type: string, pattern: '\Ab\z'}", a="abc")

    @pytest.mark.parametrize(
        "declaration",
        [
            "{type: int, pattern: a}",
            "{type: json, pattern: a}",
            "{type: string, pattern: '('}",
            "{type: string, pattern: '(?=a)'}",
            "{type: 'list[int]', maxLength: 1}",
            "{type: string, maxItems: 1}",
            "{type: string, maxLength: -1}",
            "{type: 'list[int]', maxItems: 1.5}",
            "{type: string, minimum: 1}",
            "{type: number, multipleOf: 0}",
        ],
    )
    def test_a_constraint_has_its_domain_and_its_type(self, declaration):
        refused(STRUCTURE, with_input(declaration))

    @pytest.mark.parametrize(
        "declaration",
        [
            "{type: int, default: x}",
            "{type: int, default: true}",
            "{type: string, maxLength: 2, default: abc}",
            "{type: 'list[int]', maxItems: 0, default: [1]}",
            "{type: int, examples: [1, x]}",
            "{type: string, pattern: '^a', examples: [b]}",
            "{type: string, enum: [a], default: b}",
        ],
    )
    def test_defaults_and_examples_satisfy_the_declaration(self, declaration):
        refused(TYPE, with_input(declaration))

    def test_description_and_examples_are_informative(self):
        described = valid(with_input("{type: int, description: A count, examples: [1]}"))
        assert digest(described) == digest(valid(with_input("int")))

    def test_a_sensitive_field_is_an_ordinary_typed_value_whose_whole_is_marked(self):
        text = with_input("{type: 'list[string]', required: true, sensitive: true}")
        assert type_of("inputs.a", text) == "list[string]"
        declared = valid(text).workflow.inputs.fields["a"].type
        assert declared == types.Refined(types.ListOf(types.STRING), sensitive=True)

    def test_sensitive_is_permitted_on_accepts_and_properties(self):
        states = "initial: a\nstates: {a: {final: true, accepts: {t: {type: string, sensitive: true}}}}"
        assert declares_sensitive(valid(states))
        assert declares_sensitive(
            valid(with_input("A", "schemas: {A: {properties: {t: {sensitive: true}}}}"))
        )

    def test_a_sensitive_default_is_warned_of(self):
        assert warnings(with_input("{type: string, sensitive: true, default: x}")) == [
            "warning.sensitive_default"
        ]


class TestOutputs:
    def result(self, text):
        fields = valid(text).workflow.result.fields
        return {name: (types.describe(field.type), field.required) for name, field in fields.items()}

    def test_outputs_is_a_map_whose_types_are_inferred(self):
        assert self.result("steps: []\noutputs: {a: [1], b: {c: x}}") == {
            "a": ("list[int]", True),
            "b": ("{c: string}", True),
        }
        refused(STRUCTURE, "steps: []\noutputs: '{{ run }}'")

    def test_without_outputs_the_result_is_the_empty_map(self):
        assert valid("steps: []").workflow.body.result == MakeMap({})
        assert self.result("steps: []") == {}

    def test_outputs_see_only_the_root_scope(self):
        refused(REFERENCE, steps("r: {wf.repeat: [a: 1], max: 1}") + "outputs: {a: '{{ a }}'}", "`r`")

    def test_the_result_joins_every_stop(self):
        text = steps("s: {wf.stop: null, when: 'false', result: {a: 1.5, b: x}}") + "outputs: {a: 1, c: true}"
        assert self.result(text) == {"a": ("number", True), "b": ("string", False), "c": ("bool", False)}

    @pytest.mark.parametrize(
        "modifier",
        [
            "undo: STOP",
            "on_fail: {steps: STOP}",
            "catch: [steps: STOP]",
            "reconcile: {steps: STOP, done: true}",
        ],
    )
    def test_stops_in_the_steps_of_modifiers_count(self, modifier):
        stop = "[s: {wf.stop: null, result: {early: 1}}]"
        text = steps(f"w: {{shop.write: {{what: x}}, {modifier.replace('STOP', stop)}}}")
        assert self.result(text) == {"early": ("int", False)}

    def test_a_stop_is_inferred_in_its_own_scope(self):
        text = steps(
            "e: {wf.for_each: [x], as: item, steps: [s: {wf.stop: null, result: {v: '{{ item }}'}}]}"
        )
        assert self.result(text) == {"v": ("string", False)}

    def test_a_stop_without_a_result_is_the_empty_shape(self):
        assert self.result(steps("s: {wf.stop: done}") + "outputs: {a: 1}") == {"a": ("int", False)}

    def test_results_that_do_not_join_are_a_type_error(self):
        refused(TYPE, steps("s: {wf.stop: null, result: {a: x}}") + "outputs: {a: 1}", "do not join")

    def test_the_join_inserts_no_keys_into_a_projection(self):
        text = steps("s: {wf.stop: null, result: {b: 2}}") + "outputs: {a: 1}"
        assert first_step(text).result == MakeMap({"b": Const(2)})

    def test_a_call_has_the_callee_s_joined_result_transitively(self, tmp_path):
        (tmp_path / "leaf.yaml").write_text(steps("s: {wf.stop: null, result: {b: x}}") + "outputs: {a: 1}")
        (tmp_path / "middle.yaml").write_text(steps("l: {wf.call: leaf.yaml}") + "outputs: {l: '{{ l }}'}")
        text, path = steps("m: {wf.call: middle.yaml}"), tmp_path / "top.yaml"
        assert type_of("m.l.b", text, path=path) == "string?"
        assert valid(text, path=path).workflow.result.fields == {}
        refused(REFERENCE, text + "outputs: {a: '{{ m.l.c }}'}", path=path)


class TestSteps:
    def test_steps_keep_their_order(self):
        assert [step.id for step in valid(steps("z: 1", "a: 2")).workflow.body.steps] == ["z", "a"]

    @pytest.mark.parametrize(
        "text", ["steps: {a: 1}", "steps: null", "steps: [r: {wf.repeat: {a: 1}, max: 1}]"]
    )
    def test_steps_are_a_list_at_every_depth(self, text):
        refused(STRUCTURE, text, "list")

    def test_states_are_not_a_step_list(self):
        refused(STRUCTURE, "initial: a\nstates: [a: {final: true}]", "map")
