"""`wf.call` and `wf.agent`."""

import pytest

from tests.formats.checks import (
    CONNECTION,
    REFERENCE,
    RESOLUTION,
    STRUCTURE,
    TYPE,
    UNSUPPORTED,
    compiled,
    refused,
    steps,
    valid,
)
from tests.support.catalog import STANDARD, MemoryCatalog, action, connectors
from workfile_celery.plan.canonical import digest
from workfile_celery.plan.manifest import ConnectionInfo

ROOT = "on: {shop.ticket: null}\ninputs: {j: json, xs: 'list[int]'}"


def one(body):
    return steps(f"a: {{{body}}}", before=ROOT)


class TestCall:
    @pytest.fixture
    def project(self, tmp_path):
        def write(**files):
            for name, text in files.items():
                (tmp_path / f"{name}.yaml").write_text(text)
            return {
                "path": tmp_path / "flow.yaml",
                "catalog": MemoryCatalog(files=sorted(tmp_path.iterdir())),
            }

        return write

    def test_callees_and_their_actions_are_pinned_at_any_depth(self, project):
        options = project(child=steps("g: {wf.call: ./leaf.yaml}"), leaf=steps("n: {time.now: null}"))
        plan = valid(steps("c: {wf.call: child.yaml}"), **options)
        assert {key: digest(callee) for key, callee in plan.callees.items()} == {
            key: key for key in plan.callees
        }
        assert plan.callees[plan.workflow.body.steps[0].callee].name == "child"
        assert (len(plan.callees), list(plan.actions)) == (2, ["time.now"])

    def test_a_name_is_a_workflow_s_identity(self, project):
        options = project(one="name: billing\nsteps: []", two="steps: []", notes="billing: 1")
        for name in ("billing", "two"):
            assert [
                callee.name for callee in valid(steps(f"c: {{wf.call: {name}}}"), **options).callees.values()
            ] == [name]
        refused(RESOLUTION, steps("c: {wf.call: one}"), **options)
        refused(RESOLUTION, steps("c: {wf.call: two}"), "Several", **project(three="name: two\nsteps: []"))

    @pytest.mark.parametrize(
        ("code", "given"),
        [
            (STRUCTURE, "{n: 1, m: 2}"),
            (STRUCTURE, "{}"),
            (STRUCTURE, "[1]"),
            (TYPE, "{n: x}"),
            (TYPE, "{n: 1, s: null}"),
        ],
    )
    def test_inputs_are_checked_offline(self, project, code, given):
        options = project(child="inputs: {n: {type: int, required: true}, s: string}\nsteps: []")
        valid(steps("c: {wf.call: child, with: {n: 1, s: '{{ run.parent }}'}}"), **options)
        assert refused(code, steps(f"c: {{wf.call: child, with: {given}}}"), **options).line == 3

    def test_a_missing_callee_and_a_cycle_do_not_resolve(self, project):
        options = project(flow=steps("c: {wf.call: child.yaml}"), child=steps("c: {wf.call: flow.yaml}"))
        refused(RESOLUTION, steps("c: {wf.call: child.yml}", "d: '{{ c.x }}'"), "`child.yaml`", **options)
        refused(
            RESOLUTION, steps("c: {wf.call: child.yaml}"), "flow.yaml -> child.yaml -> flow.yaml", **options
        )

    def test_the_callee_is_a_literal_and_has_no_triggers(self, project):
        options = project(child="on: {shop.ticket: null}\nsteps: []")
        refused(STRUCTURE, steps("c: {wf.call: child}"), "`on`", **options)
        refused(STRUCTURE, steps("c: {wf.call: '{{ run.id }}'}"), "literal", **options)

    def test_a_callee_s_faults_are_reported_once_in_its_own_file(self, project):
        options = project(child="steps: []\noutputs: {x: '{{ nope }}'}")
        fault = refused(
            REFERENCE, steps("c: {wf.call: child}", "d: {wf.call: child}", "e: '{{ c.x + 1 }}'"), **options
        )
        assert (fault.file.endswith("child.yaml"), fault.line) == (True, 2)

    def test_an_unsupported_callee_makes_its_caller_unsupported_and_is_still_checked_against(self, project):
        options = project(child=steps("q: {crm.query: {sql: x}}"))
        refused(CONNECTION, steps("c: {wf.call: child}"), **options)
        assert compiled(steps("c: {wf.call: child, with: {n: 1}}"), **options).verdict == "invalid"


class TestAgent:
    AGENT = "wf.agent: 'Sort {{ text }}', with: {text: Hello}, output: {label: string}, max_turns: 3"

    def verdict(self, body, after="", **options):
        return compiled(one(body) + after, **options).verdict

    def test_a_sound_agent_is_unsupported_without_the_llm_connector(self):
        refused(UNSUPPORTED, one(f"{self.AGENT}, tools: [shop.lookup]") + "outputs: {l: '{{ a.label }}'}")

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            (", max_turns: 3", ""),
            ("3", "0"),
            ("label: string", "label: text"),
            ("{{ text }}", "{{ txt }}"),
            ("3", "3, tools: [shop.nope]"),
            ("3", "3, on_unknown: skip"),
        ],
    )
    def test_a_faulty_agent_is_invalid(self, old, new):
        assert self.verdict(self.AGENT.replace(old, new)) == "invalid"

    def test_its_binding_is_the_declared_object(self):
        assert self.verdict(self.AGENT, "outputs: {l: '{{ a.lable }}'}") == "invalid"

    def test_its_model_is_a_connection_of_the_llm_connector(self):
        catalog = MemoryCatalog(
            connectors(*STANDARD, action("llm.complete", effect="read")), [ConnectionInfo("fast", "llm")]
        )
        assert self.verdict(f"{self.AGENT}, model: fast", catalog=catalog) == "valid"
        assert CONNECTION in {
            d.code for d in compiled(one(f"{self.AGENT}, model: slow"), catalog=catalog).diagnostics
        }
