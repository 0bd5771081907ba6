"""The reference's Step Structure and Step Modifiers. Each class is one of their sections."""

import pytest

from tests.formats.checks import (
    REFERENCE,
    RESOLUTION,
    STRUCTURE,
    TYPE,
    compiled,
    first_step,
    refused,
    steps,
    type_of,
    valid,
    warnings,
)
from workfile_celery.plan import nodes
from workfile_celery.plan.canonical import digest
from workfile_celery.plan.expressions import Cast, Const, MakeMap
from workfile_celery.plan.manifest import RetryPolicy

MODIFIERS = {
    "when": "true",
    "timeout": "1s",
    "retry": "{attempts: 2}",
    "idempotency_key": "run.id",
    "on_fail": "continue",
    "on_unknown": "fail",
    "undo": "[]",
    "reconcile": "{steps: [], done: true}",
    "catch": "[]",
    "connection": "shop",
    "recovery": "hold",
}
# Each kind of body, and the keys of the table above that it takes besides `when`.
BODIES = {
    "shop.charge: {}": "timeout retry idempotency_key on_fail on_unknown undo reconcile catch connection",
    "wf.value: 1": "",
    "wf.render: x": "",
    "wf.agent: x, output: {}, max_turns: 1": "timeout on_fail on_unknown catch",
    "wf.call: child.yaml": "timeout on_fail catch",
    "wf.route: true, cases: {}, else: []": "on_fail recovery",
    "wf.choose: [{when: true, steps: []}]": "on_fail recovery",
    "wf.for_each: [], as: n, steps: []": "timeout on_fail recovery",
    "wf.parallel: {b: []}": "timeout on_fail recovery",
    "wf.repeat: [], max: 1": "timeout on_fail recovery",
    "wf.wait: {for: 1s}": "",
    "wf.wait_for: {shop.ticket: null}": "timeout on_fail connection",
    "wf.stop: null": "",
    "wf.fail: a.b": "",
}


@pytest.fixture
def beside_a_child(tmp_path):
    (tmp_path / "child.yaml").write_text("steps: []")
    return tmp_path / "flow.yaml"


class TestReadingAStep:
    @pytest.mark.parametrize("step", ["{a: 1, b: 2}", "{}", "a", "[a]", "{id: a, time.now: null}"])
    def test_a_step_is_a_map_with_one_entry(self, step):
        refused(STRUCTURE, steps(step), "exactly one entry")

    def test_a_step_is_never_anonymous(self):
        refused(STRUCTURE, steps("time.now: null"), "id")

    def test_the_body_is_required(self):
        refused(STRUCTURE, steps("a:"), "no body")

    @pytest.mark.parametrize(
        "body",
        [
            "1",
            "null",
            "[a.b, {when: 1}]",
            "{x: {a.b: 1, retry: 2}}",
            "{for_each: [1], as: n}",
            "{x-a.b: 1}",
            "{}",
        ],
    )
    def test_a_body_without_an_operation_or_modifier_is_a_compact_value(self, body):
        assert valid(steps(f"a: {body}")) == valid(steps(f"a: {{wf.value: {body}}}"))

    @pytest.mark.parametrize("modifier", MODIFIERS)
    def test_a_modifier_without_an_operation_is_invalid(self, modifier):
        refused(STRUCTURE, steps(f"a: {{x: 1, {modifier}: 2}}"), "wf.value")
        assert type_of(f"a.{modifier}", steps(f"a: {{wf.value: {{{modifier}: 2}}}}")) == "int"

    @pytest.mark.parametrize("subject", ["1", "[1]", "null", "{a.b: 1}"])
    def test_a_wf_key_is_a_construct_whatever_its_value(self, subject):
        assert isinstance(first_step(steps(f"a: {{wf.value: {subject}}}")), nodes.Compute)

    def test_wf_names_are_reserved(self):
        refused(STRUCTURE, steps("a: {wf.foreach: [1]}"), "wf.for_each")

    def test_null_is_the_empty_argument_map(self):
        step = first_step(steps("a: {time.now: null}"))
        assert step == first_step(steps("a: {time.now: {}}"))
        assert (step.action, step.arguments) == ("time.now", MakeMap({}))

    @pytest.mark.parametrize("body", ["{example.com: 1}", "{time.now: [1]}", "{shop.add: '{{ inputs }}'}"])
    def test_scalar_or_list_arguments_are_explained(self, body):
        assert "map or null" in refused(STRUCTURE, steps(f"a: {body}"), "wf.value").message

    def test_two_operation_keys_are_invalid(self):
        refused(STRUCTURE, steps("a: {wf.value: 1, time.now: null}"), "one operation key")

    @pytest.mark.parametrize("operation", ["example.com", "shop.nope", "shop.ticket", "shop.add.more"])
    def test_a_missing_connector_or_action_is_explained(self, operation):
        refused(RESOLUTION, steps(f"a: {{{operation}: {{}}}}"), "wf.value")

    def test_a_construct_s_own_key_outranks_a_modifier(self):
        step = first_step(steps("w: {wf.wait_for: {shop.ticket: null}, timeout: 1m}"))
        assert (step.timeout, step.expires_after) == (None, Const("PT1M"))

    @pytest.mark.parametrize("body", ["{wf.value: 1, steps: []}", "{time.now: null, n: 1}"])
    def test_a_body_accepts_only_its_own_keys(self, body):
        refused(STRUCTURE, steps(f"a: {body}"), "not a key")

    @pytest.mark.parametrize(
        ("code", "arguments"), [(STRUCTURE, "{}"), (STRUCTURE, "{n: 1, extra: 2}"), (TYPE, "{n: seven}")]
    )
    def test_arguments_are_validated_against_the_manifest(self, code, arguments):
        refused(code, steps(f"a: {{shop.add: {arguments}}}"))

    @pytest.mark.parametrize("subject", ["1s", "{}", "{for: 1s, until: '2026-01-01T00:00:00Z'}"])
    def test_a_wait_has_one_explicit_mode(self, subject):
        refused(STRUCTURE, steps(f"a: {{wf.wait: {subject}}}"), "`for`")

    @pytest.mark.parametrize(
        "body", ["shop.echo: {value: '{{ run.parent }}'}", "shop.greet: {name: x, title: '{{ inputs.j }}'}"]
    )
    def test_any_other_null_argument_is_supplied(self, body):
        assert first_step(steps(f"a: {{{body}}}", before="inputs: {j: json}")).arguments.omit_null == ()


class TestStepBindings:
    @pytest.mark.parametrize(
        ("body", "path", "expected"),
        [
            ("shop.write: {what: x}", "a", "{id: string}"),
            ("wf.value: [1.5]", "a", "list[number]"),
            ("wf.render: x", "a", "string"),
            ("wf.route: true, cases: {true: [x: 1], false: [x: 2]}", "a", "{x: int}"),
            ("wf.choose: [{when: true, steps: [x: 1]}]", "a", "{x: int}?"),
            ("wf.for_each: [1], as: n, steps: []", "a.count + a.succeeded + a.failed", "int"),
            ("wf.for_each: [1], as: n, steps: [x: y]", "a.iterations.map(i, i.x)", "list[string]"),
            ("wf.repeat: [x: 1], max: 2", "a.count + a.last.x + len(a.iterations)", "int"),
            ("wf.parallel: {l: [x: 1]}", "a.l.x", "int"),
            ("wf.wait_for: {shop.ticket: null}", "a.status", "enum[received, timed_out]"),
            ("wf.wait_for: {shop.ticket: null}", "a.event.id", "int?"),
            ("wf.wait_for: {shop.ticket: null}, steps: [x: 1]", "a.x", "int"),
        ],
    )
    def test_each_kind_binds_its_value_or_scope(self, body, path, expected):
        assert type_of(path, steps(f"a: {{{body}}}")) == expected

    @pytest.mark.parametrize("body", ["wf.wait: {for: 1s}", "wf.stop: null", "wf.fail: a.b"])
    @pytest.mark.parametrize("path", ["a", "a.x"])
    def test_a_step_without_a_binding_cannot_be_read(self, body, path):
        refused(REFERENCE, steps(f"a: {{{body}}}", f"b: '{{{{ {path} }}}}'"), "no readable binding")


class TestStepModifiers:
    @pytest.mark.parametrize("body", BODIES)
    def test_each_modifier_is_permitted_on_exactly_the_listed_kinds(self, body, beside_a_child):
        permitted = set()
        for name, value in MODIFIERS.items():
            keys = {name: value} | ({"idempotency_key": "run.id"} if "charge" in body else {})
            text = steps(f"a: {{{body}, {', '.join(f'{k}: {v}' for k, v in keys.items())}}}")
            report = compiled(text, path=beside_a_child)
            if report.verdict == "invalid":
                assert [d.code for d in report.diagnostics if d.code.startswith("document")] == [STRUCTURE]
            else:
                permitted.add(name)
        assert permitted == {"when", *BODIES[body].split()}

    def test_an_extension_key_is_never_a_modifier(self):
        extended = valid(steps("a: {wf.value: 1, x-when: false, x-retry.now: 3}"))
        assert digest(extended) == digest(valid(steps("a: 1")))


TIMED = [
    "time.now: null",
    "wf.call: child.yaml",
    "wf.for_each: [], as: n, steps: []",
    "wf.parallel: {b: []}",
    "wf.repeat: [], max: 1",
]


class TestActionTimeoutModifierAndCompositeConstructTimeouts:
    @pytest.fixture(params=TIMED)
    def timed(self, request, beside_a_child):
        before = "inputs: {d: duration, j: json}"
        return lambda timeout: {
            "text": steps(f"a: {{{request.param}, timeout: {timeout}}}", before=before),
            "path": beside_a_child,
        }

    def test_a_timeout_is_a_duration_literal_or_expression(self, timed):
        assert first_step(**timed("0s")).timeout == Const("PT0S")
        assert first_step(**timed("'{{ inputs.d ?? 5m }}'")).timeout is not None
        assert isinstance(first_step(**timed("'{{ inputs.j }}'")).timeout, Cast)

    def test_a_literal_timeout_is_a_duration_that_is_not_negative(self, timed):
        for timeout in ("-1s", "30", "soon", "P1M"):
            refused(STRUCTURE, **timed(timeout))

    def test_an_expression_must_be_assignable_to_duration(self, timed):
        for timeout in ("'{{ 30 }}'", "'{{ inputs.d }}'", "'{{ run.id }}'"):
            refused(TYPE, **timed(timeout))

    def test_there_is_no_timeout_unless_one_is_declared(self):
        assert first_step(steps("a: {time.now: null}")).timeout is None

    def test_a_timeout_is_evaluated_after_the_guard_and_before_the_body(self):
        valid(
            steps(
                "a: {time.now: null, when: inputs.d != null, timeout: '{{ inputs.d }}'}",
                before="inputs: {d: duration}",
            )
        )
        refused(REFERENCE, steps("a: {wf.repeat: [d: '{{ 1s }}'], max: 1, timeout: '{{ d }}'}"))


class TestRetry:
    def test_the_policy_starts_with_one_attempt(self):
        assert first_step(steps("a: {time.now: null}")).retry == RetryPolicy(1, "none", None, None, False)

    def test_each_field_replaces_the_manifest_s(self):
        assert first_step(steps("a: {shop.fetch: null}")).retry == RetryPolicy(3, "fixed", 1000, 5000)
        step = first_step(
            steps(
                "a: {shop.fetch: null, retry: {backoff: exponential, initial: 0s, honor_retry_after: true}}"
            )
        )
        assert step.retry == RetryPolicy(3, "exponential", 0, 5000, True)

    @pytest.mark.parametrize(
        "retry",
        [
            "3",
            "{attempts: 0}",
            "{attempts: 1.5}",
            "{attempts: true}",
            "{backoff: linear}",
            "{initial: -1s}",
            "{max: 5}",
            "{honor_retry_after: 1}",
            "{jitter: true}",
        ],
    )
    def test_each_field_has_its_domain(self, retry):
        refused(STRUCTURE, steps(f"a: {{shop.fetch: null, retry: {retry}}}"))

    @pytest.mark.parametrize("field", ["attempts", "backoff", "initial", "max", "honor_retry_after"])
    def test_every_field_is_literal(self, field):
        refused(STRUCTURE, steps(f"a: {{shop.fetch: null, retry: {{{field}: '{{{{ 1 }}}}'}}}}"), "literal")

    @pytest.mark.parametrize(
        "retry",
        ["{backoff: fixed, initial: 1s}", "{backoff: exponential, max: 1s}", "{honor_retry_after: true}"],
    )
    def test_the_effective_policy_is_complete(self, retry):
        refused(STRUCTURE, steps(f"a: {{time.now: null, retry: {retry}}}"), "needs")

    def test_retrying_what_is_unsafe_to_repeat_is_warned_of(self):
        assert warnings(steps("a: {shop.write: {what: x}, retry: {attempts: 2}}")) == ["warning.unsafe_retry"]
        assert warnings(steps("a: {time.now: null, retry: {attempts: 2}}")) == []


class TestIdempotencyKey:
    def charge(self, key):
        before = "inputs: {e: {type: 'enum[a, b]', required: true}, j: json}"
        return steps(f"a: {{shop.charge: null, idempotency_key: {key}}}", before=before)

    def test_a_keyed_action_requires_the_modifier(self):
        refused(STRUCTURE, steps("a: {shop.charge: null}"), "idempotency_key")

    @pytest.mark.parametrize("key", ["run.id", "'k-{{ run.id }}'", "inputs.e", "string(inputs.j)"])
    def test_a_string_or_enum_becomes_the_manifest_s_input(self, key):
        assert list(first_step(self.charge(key)).arguments.members) == ["request_id"]

    @pytest.mark.parametrize("key", ["run.parent", "5", "run.started_at", "inputs.j", "null"])
    def test_the_key_is_a_string_that_is_not_null(self, key):
        refused(TYPE, self.charge(key))

    def test_the_reserved_input_cannot_be_supplied_directly(self):
        refused(STRUCTURE, steps("a: {shop.charge: {request_id: x}, idempotency_key: run.id}"), "directly")

    def test_an_action_that_is_not_keyed_takes_no_key(self):
        refused(STRUCTURE, steps("a: {shop.write: {what: x}, idempotency_key: run.id}"), "not keyed")
