"""The static rules of each construct, and the nodes that they become."""

import os

import pytest

from tests.formats.checks import (
    REFERENCE,
    RESOLUTION,
    STRUCTURE,
    TYPE,
    UNSUPPORTED,
    first_step,
    marked,
    refused,
    steps,
    type_of,
    valid,
)
from tests.support.catalog import MemoryCatalog
from workfile_celery.plan import nodes, types
from workfile_celery.plan.canonical import digest
from workfile_celery.plan.expressions import Cast, Const, Let
from workfile_celery.plan.manifest import ConnectionInfo

ROOT = "on: {shop.ticket: null}\ninputs: {j: json, xs: 'list[int]'}"


def one(body):
    return steps(f"a: {{{body}}}", before=ROOT)


class TestRender:
    def test_parts_make_an_object_of_strings(self):
        assert (
            type_of("a", one("wf.render: {subject: Hi, body: '{{ ticket.id }}'}"))
            == "{body: string, subject: string}"
        )

    def test_a_lone_expression_is_still_text(self):
        assert type_of("a", one("wf.render: '{{ ticket.id }}'")) == "string"

    def test_with_binds_for_the_template_alone(self):
        text = one("wf.render: '{{ n }}', with: {n: 1}")
        assert isinstance(first_step(text).value, Let)
        refused(REFERENCE, text + "outputs: {n: '{{ n }}'}")
        refused(REFERENCE, one("wf.render: x, with: {m: 1, n: '{{ m }}'}"))

    @pytest.mark.parametrize(
        "body", ["wf.render: 5", "wf.render: {}", "wf.render: {p: [x]}", "wf.render: x, escape: xml"]
    )
    def test_what_is_no_template_is_refused(self, body):
        refused(STRUCTURE, one(body))

    def test_files_are_inlined_and_named_by_their_stems(self, tmp_path):
        (tmp_path / "mail").mkdir()
        (tmp_path / "mail/body.html").write_bytes("<b>{{ ticket.customer }}</b>\r\n".encode("utf-16"))
        from_file = valid(one("wf.render: [mail/body.html], escape: html"), path=tmp_path / "flow.yaml")
        inline = valid(one('wf.render: {body: "<b>{{ ticket.customer }}</b>\\n"}, escape: html'))
        assert digest(from_file) == digest(inline) != digest(valid(one("wf.render: {body: x}")))

    def test_a_fault_in_a_file_is_reported_in_that_file(self, tmp_path):
        (tmp_path / "body.txt").write_text("Hello\n{{ tiket.id }}")
        fault = refused(REFERENCE, one("wf.render: [body.txt]"), path=tmp_path / "flow.yaml")
        assert (fault.file, fault.line, marked(fault)) == (str(tmp_path / "body.txt"), 2, "tiket")

    def test_a_file_is_a_regular_one_at_a_relative_path_with_its_own_stem(self, tmp_path):
        for name in ("a.txt", "a.html"):
            (tmp_path / name).write_text("x")
        os.mkfifo(tmp_path / "pipe.txt")
        path = tmp_path / "flow.yaml"
        refused(RESOLUTION, one("wf.render: [a.text]"), "`a.txt`", path=path)
        refused(RESOLUTION, one("wf.render: [pipe.txt]"), "regular", path=path)
        refused(RESOLUTION, one(f"wf.render: ['{tmp_path}/a.txt']"), "relative", path=path)
        refused(STRUCTURE, one("wf.render: [a.txt, a.html]"), "stem", path=path)


class TestRoute:
    @pytest.mark.parametrize(
        ("subject", "cases", "values"),
        [
            ("ticket.id", "{'10': [], 0x2: [], -1: []}", {10, 2, -1}),
            ("ticket.customer", "{404: [], true: []}", {"404", "true"}),
            ("run.dry_run", "{'true': []}", {True}),
            ("inputs.j", "{1: []}", {1}),
        ],
    )
    def test_cases_are_read_by_the_subject_s_type(self, subject, cases, values):
        step = first_step(one(f"wf.route: {subject}, cases: {cases}, else: []"))
        assert {repr(case.value) for case in step.cases} == set(map(repr, values))
        assert step.otherwise == ()

    def test_a_json_subject_is_checked_at_run_time(self):
        subject = first_step(one("wf.route: inputs.j, cases: {x: []}, else: []")).subject
        assert (type(subject), subject.to) == (Cast, types.STRING)

    @pytest.mark.parametrize(
        ("code", "body"),
        [
            (STRUCTURE, "wf.route: ticket.id, else: []"),
            (STRUCTURE, "wf.route: ticket.id, cases: {1: []}"),
            (STRUCTURE, "wf.route: run.dry_run, cases: {true: []}"),
            (STRUCTURE, "wf.route: ticket.priority, cases: {low: []}"),
            (STRUCTURE, "wf.route: ticket.id, cases: {1: [], 01: []}, else: []"),
            (STRUCTURE, "wf.route: run.id, cases: {'{{ run.id }}': []}, else: []"),
            (TYPE, "wf.route: ticket.priority, cases: {low: [], hihg: []}"),
            (TYPE, "wf.route: ticket.id, cases: {one: []}, else: []"),
            (TYPE, "wf.route: ticket.note, cases: {x: []}, else: []"),
            (TYPE, "wf.route: ticket.id / 2, cases: {1: []}, else: []"),
            (TYPE, "wf.route: inputs.j, cases: {1: [], x: []}, else: []"),
            (TYPE, "wf.route: run.dry_run, cases: {true: [x: 1], false: [x: one]}"),
        ],
    )
    def test_faults(self, code, body):
        refused(code, one(body))

    def test_the_binding_joins_the_branches(self):
        text = one("wf.route: ticket.priority, cases: {low: [x: 1, y: 1], high: [x: 1.5]}")
        assert (type_of("a.x", text), type_of("a.y", text)) == ("number", "int?")


class TestChoose:
    def test_the_binding_is_nullable_without_else(self):
        arm = "wf.choose: [{when: run.dry_run, steps: [x: 1]}]"
        assert (type_of("a.x", one(arm)), type_of("a.x", one(f"{arm}, else: [x: 2]"))) == ("int?", "int")
        assert first_step(one(arm)).otherwise is None

    def test_a_test_narrows_its_arm_and_its_negation_the_later_ones(self):
        use = "[x: '{{ upper(ticket.note) }}']"
        valid(one(f"wf.choose: [{{when: ticket.note != null, steps: {use}}}]"))
        valid(one(f"wf.choose: [{{when: ticket.note == null, steps: []}}], else: {use}"))
        refused(TYPE, one(f"wf.choose: [{{when: ticket.note != null, steps: []}}], else: {use}"))

    @pytest.mark.parametrize("arms", ["[]", "{when: true, steps: []}", "[steps: []]", "[when: true]", "[5]"])
    def test_arms_are_a_list_of_when_and_steps(self, arms):
        refused(STRUCTURE, one(f"wf.choose: {arms}"))


class TestLoops:
    def test_for_each_keeps_its_keys(self):
        step = first_step(
            one(
                "wf.for_each: inputs.j, as: n, steps: [], concurrency: 4, "
                "on_iteration_fail: continue, retain: failed"
            )
        )
        assert (step.item_name, step.concurrency, step.on_iteration_fail, step.retain) == (
            "n",
            4,
            "continue",
            "failed",
        )
        assert step.items.to == types.ListOf(types.JSON)

    def test_an_iteration_holds_its_item_its_steps_and_error_but_not_current(self):
        text = one("wf.for_each: [x], as: item, steps: [n: '{{ current.index }}']")
        assert type_of("a.iterations.map(i, [i.item, i.error.code])", text) == "list[list[string?]]"
        assert type_of("a.iterations.map(i, i.n)", text) == "list[int]"
        refused(REFERENCE, text + "outputs: {x: '{{ a.iterations.map(i, i.current) }}'}")

    def test_under_continue_step_bindings_are_nullable_outside_only(self):
        text = one("wf.for_each: [1], as: item, on_iteration_fail: continue, steps: [n: 1, m: '{{ n + 1 }}']")
        assert type_of("a.iterations.map(i, {item: i.item, m: i.m})", text) == "list[{item: int, m: int?}]"

    def test_current_belongs_to_the_innermost_loop(self):
        assert type_of("a.last.p", one("wf.repeat: [p: '{{ current.previous.p }}'], max: 2")) == "json"
        inner = "e: {wf.for_each: [1], as: n, steps: [p: '{{ current.previous }}']}"
        refused(REFERENCE, one(f"wf.repeat: [{inner}], max: 2"))

    def test_until_sees_the_pass_and_every_does_not(self):
        step = first_step(
            one("wf.repeat: [d: '{{ 1s }}'], max: 3, until: d > 0s && current.index > 1, every: 90s")
        )
        assert (step.max, step.every) == (3, Const("PT1M30S"))
        refused(REFERENCE, one("wf.repeat: [d: '{{ 1s }}'], max: 3, every: '{{ d }}'"))

    @pytest.mark.parametrize(
        ("code", "body"),
        [
            (TYPE, "wf.for_each: ticket.id, as: n, steps: [x: '{{ n.y }}']"),
            (TYPE, "wf.for_each: inputs.xs, as: n, steps: []"),
            (STRUCTURE, "wf.for_each: [1], steps: [x: '{{ item }}']"),
            (STRUCTURE, "wf.for_each: [1], as: n"),
            (STRUCTURE, "wf.for_each: [1], as: n, steps: [], concurrency: 0"),
            (STRUCTURE, "wf.for_each: [1], as: n, steps: [], retain: some"),
            (REFERENCE, "wf.for_each: [1], as: n, steps: [x: '{{ error }}']"),
            (STRUCTURE, "wf.repeat: []"),
            (STRUCTURE, "wf.repeat: [], max: '{{ 3 }}'"),
            (TYPE, "wf.repeat: [], max: 3, until: ticket.id"),
        ],
    )
    def test_faults(self, code, body):
        refused(code, one(body))


class TestParallel:
    @pytest.mark.parametrize(
        ("keys", "branch", "step"),
        [("", False, "int"), ("on_branch_fail: continue", False, "int?"), ("mode: race", True, "int?")],
    )
    def test_policies_decide_what_is_nullable(self, keys, branch, step):
        text = one(f"wf.parallel: {{l: [x: 1], r: [x: y]}}, {keys}")
        assert (type_of("a.l", text).endswith("}?"), type_of("a.l.x", text)) == (branch, step)

    @pytest.mark.parametrize(
        "body",
        ["wf.parallel: {}", "wf.parallel: [[]]", "wf.parallel: {l: 1}", "wf.parallel: {l: []}, mode: any"],
    )
    def test_faults(self, body):
        refused(STRUCTURE, one(body))


class TestWaits:
    def test_a_wait_is_for_a_duration_or_until_a_timestamp(self):
        until = nodes.Wait(id="a", mode="until", time=Const("2026-01-01T00:00:00Z"))
        assert first_step(one("wf.wait: {until: '2026-01-01T01:00:00+01:00'}")) == until
        assert first_step(one("wf.wait: {for: 1d}")) == nodes.Wait(id="a", mode="for", time=Const("P1D"))
        refused(STRUCTURE, one("wf.wait: {until: tomorrow}"))
        refused(TYPE, one("wf.wait: {for: '{{ run.started_at }}'}"))

    def test_the_event_is_named_by_the_configuration_or_else_the_trigger(self):
        named = first_step(one("wf.wait_for: {event.received: {name: paid}}, lookback: 1h")).subscription
        assert named == nodes.Subscription(Const("paid"), types.JSON, lookback=Const("PT1H"))
        assert first_step(one("wf.wait_for: {shop.ticket: null}")).subscription.event_name == Const(
            "shop.ticket"
        )

    def test_match_is_checked_against_the_payload(self):
        wait = "wf.wait_for: {shop.ticket: null}, match: "
        valid(
            one(wait + "{id: '{{ inputs.j }}', priority: '{{ ticket.customer }}', note: '{{ ticket.note }}'}")
        )
        assert marked(refused(REFERENCE, one(wait + "{custmer: x}"), "`customer`")) == "custmer"
        assert marked(refused(REFERENCE, one(wait + "{id.value: 1}"))) == "value"
        for match in ("{id: x}", "{priority: mid}", "{customer: '{{ ticket.note }}'}"):
            refused(TYPE, one(wait + match))

    @pytest.mark.parametrize(
        "keys",
        [
            "steps: [x: '{{ status }}']",
            "steps: [x: '{{ a.event }}']",
            "steps: [x: 1], match: {id: '{{ x }}'}",
        ],
    )
    def test_the_subscription_comes_first_and_the_event_last(self, keys):
        refused(REFERENCE, one(f"wf.wait_for: {{shop.ticket: null}}, {keys}"))

    def test_only_an_event_trigger_can_be_waited_for(self):
        refused(STRUCTURE, one("wf.wait_for: {schedule.every: {interval: 1h}}"), "wf.wait")
        refused(STRUCTURE, one("wf.wait_for: {}"), "exactly one")
        catalog = MemoryCatalog(configured=[ConnectionInfo("db", "crm")])
        refused(UNSUPPORTED, one("wf.wait_for: {crm.new_rows: null}"), catalog=catalog)


class TestStopAndFail:
    def test_fail_keeps_its_code_message_and_details(self):
        step = first_step(one("wf.fail: order.late, message: Late, details: 3"))
        assert step == nodes.Fail(id="a", code=Const("order.late"), message=Const("Late"), details=Const(3))

    @pytest.mark.parametrize(
        "body", ["wf.fail: null", "wf.fail: it went wrong", "wf.stop: {a: 1}", "wf.stop: x, result: [1]"]
    )
    def test_faults(self, body):
        refused(STRUCTURE, one(body))
