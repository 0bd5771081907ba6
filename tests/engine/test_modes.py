"""Dry runs, sensitive values, and the limits on a run."""

import pytest

from tests.support import journals
from tests.support.world import HANG, REFUSED
from workfile_celery.engine.decisions import StepStarted
from workfile_celery.engine.turns import Turn
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Secret, ValueWithheld, conceal, reveal

TOKEN = "made-up-token-4417"
SECRET = "inputs: {token: {type: string, required: true, sensitive: true}}\n"
HIDDEN = {"$withheld": True}
WAITING_STATE = """
    initial: first
    states:
      first: {steps: [$a], next: [goto: second]}
      second: {steps: [$b], after: {for: 1s, goto: end}, on: {e: {event.received: {name: x}, goto: end}}}
      end: {final: true, steps: [$c]}
    outputs: {n: 1}"""


class TestDryRuns:
    def test_reads_execute_and_writes_bind_a_placeholder(self, play):
        text = "{steps: [$a, n: {shop.add: {n: 1}}], outputs: {all: '{{ [a.id, n, run.dry_run] }}'}}"
        world = play(text, dry_run=True)
        assert (world.outputs, world.effects) == ({"all": ["", 2, True]}, [])
        assert world.outcomes == {"a": "simulated", "n": "succeeded"}

    def test_waits_end_at_once(self, play):
        text = """
            steps:
              - nap: {wf.wait: {for: 1d}}
              - r: {wf.repeat: [], max: 2, every: 1d}
              - w: {wf.wait_for: {event.received: {name: x}}, steps: [e: {event.emit: {name: x}}]}
            outputs: {status: "{{ w.status }}"}"""
        world = play(text, dry_run=True)
        assert (world.outputs, world.events) == ({"status": "timed_out"}, [])

    def test_a_failure_writes_nothing_either(self, play):
        world = play("steps: [$a, r: {shop.add: {n: 1}, undo: [$u]}, f: {wf.fail: no.luck}]", dry_run=True)
        assert (world.error, world.effects) == (("f", "no.luck"), [])

    def test_a_state_machine_stops_with_an_empty_result_where_it_would_wait(self, play):
        world = play(WAITING_STATE, dry_run=True)
        assert (world.outputs, list(world.outcomes)) == ({}, ["first[0].a", "second[0].b"])

    def test_a_child_is_dry_too_and_one_that_stops_short_still_has_its_type(self, play):
        text = "{steps: [c: {wf.call: ./c.yaml}], outputs: {n: '{{ c.n + 1 }}'}}"
        world = play(text, files={"c.yaml": WAITING_STATE}, dry_run=True)
        assert (world.outputs, world.outcomes, world.effects) == ({"n": 1}, {"c": "simulated"}, [])


class TestSensitiveValues:
    def hidden_in(self, world, secret=TOKEN):
        return all(secret.lower() not in journals.shown(d.turns).lower() for d in world.runs.values())

    def test_actions_get_the_real_value_and_all_that_is_built_from_it_is_withheld(self, play):
        text = """
steps:
  - header: "Bearer {{ upper(inputs.token) }}"
  - use: {shop.greet: {name: "{{ header }}"}}
  - page: {wf.render: "<{{ inputs.token }}>"}
outputs: {header: "{{ header }}", page: "{{ page }}", plain: 1}"""
        world = play(SECRET + text, {"token": TOKEN}, use=["ok"])
        assert world.attempts_of("use")[0].arguments == {"name": f"Bearer {TOKEN.upper()}"}
        assert conceal(world.outputs) == {"header": HIDDEN, "page": HIDDEN, "plain": 1}
        assert self.hidden_in(world)

    @pytest.mark.parametrize(
        "body",
        [
            "wf.for_each: 'split(inputs.token, \",\")', as: part, steps: [v: '{{ part }}']",
            "wf.repeat: [v: '{{ inputs.token }}'], max: 2, until: v == 'x'",
            "wf.route: inputs.token, cases: {x: []}, else: [v: '{{ inputs.token }}']",
            "wf.wait_for: {event.received: {name: x}}, match: {a: '{{ inputs.token }}'}, timeout: 0s",
            "wf.wait: {for: '{{ duration(inputs.token) }}'}",
            "wf.value: '{{ int(inputs.token) }}'",
            "shop.add: {n: '{{ from_json(to_json(inputs.token)) }}'}",
            "wf.call: ./c.yaml, with: {plain: '{{ inputs.token }}'}",
            "wf.stop: '{{ inputs.token }}', result: {a: '{{ [inputs.token] }}'}",
            "wf.fail: '{{ inputs.token }}'",
            "wf.fail: x.y, message: 'Bad {{ inputs.token }}', details: ['{{ inputs.token }}']",
        ],
    )
    def test_no_construct_or_error_shows_it_and_each_replays_without_it(self, play, body):
        child = "{inputs: {plain: string}, steps: [], outputs: {back: '{{ inputs.plain }}'}}"
        world = play(SECRET + "steps: [s: {" + body + "}]", {"token": TOKEN}, {"c.yaml": child})
        assert world.main.state.ended
        assert self.hidden_in(world)

    @pytest.mark.parametrize(
        "keys",
        [
            "catch: [value: '{{ int(inputs.token) }}']",
            "catch: [steps: [v: {wf.value: '{{ int(inputs.token) }}'}]]",
            "catch: [steps: [v: {wf.stop: null, result: {n: '{{ int(inputs.token) }}'}}]]",
        ],
    )
    def test_a_fault_on_the_real_value_replays_without_it(self, play, keys):
        world = play(SECRET + "steps: [s: {shop.add: {n: 1}, " + keys + "}]", {"token": TOKEN}, s=[REFUSED])
        assert world.error[1] == "flow.expression"

    def test_text_that_a_secret_only_chose_replays_without_it(self, play):
        world = play(
            SECRET + "steps: [f: {wf.fail: x.y, message: '{{ len(inputs.token) }} long'}]", {"token": TOKEN}
        )
        assert world.main.state.ended.error.message == "18 long"

    def test_an_argument_left_out_because_a_secret_lacks_it_replays_without_it(self, play):
        text = """
            inputs: {titles: {type: "map[string]", required: true, sensitive: true}}
            steps: [g: {shop.greet: {name: Ada, title: "{{ inputs.titles['ada'] }}"}}]"""
        assert play(text, {"titles": {}}).attempts_of("g")[0].arguments == {"name": "Ada"}

    def test_an_event_passed_over_for_its_secret_part_replays_without_it(self, play):
        world = play("""
            schemas:
              Code: {type: object, required: [pin], properties: {pin: {type: string, sensitive: true}}}
            steps: [w: {wf.wait_for: {event.received: {name: code, schema: Code}}}]
            outputs: {event: "{{ w.event }}"}""")
        world.emit("code", {"pin": Secret(1234)}).emit("code", {"pin": Secret(TOKEN)})
        assert (reveal(world.outputs), self.hidden_in(world)) == ({"event": {"pin": TOKEN}}, True)

    def test_a_sensitive_field_of_a_result_is_withheld_alone(self, play):
        world = play("{steps: [login: {shop.login: null}], outputs: {login: '{{ login }}'}}")
        assert conceal(world.outputs) == {"login": {"user": "ada", "token": HIDDEN}}
        assert self.hidden_in(world, "issued-token")

    def test_what_a_state_accepts_as_sensitive_is_withheld(self, play):
        world = play("""
            initial: s
            states:
              s: {next: [{goto: t, into: {pin: "{{ 'a' + 'b' }}"}}]}
              t: {final: true, accepts: {pin: {type: string, sensitive: true}}}
            outputs: {pin: "{{ pin }}"}""")
        assert (conceal(world.outputs), reveal(world.outputs)) == ({"pin": HIDDEN}, {"pin": "ab"})

    def test_it_is_kept_across_a_wait_for_an_undo(self, play):
        undo = "[back: {shop.write: {what: '{{ inputs.token }}'}}]"
        text = "steps: [a: {shop.write: {what: a}, undo: " + undo + "}, w: {wf.wait: {for: 9d}}]"
        assert play(SECRET + text, {"token": TOKEN}, back=[{"id": "x"}]).cancel().effects == ["a", TOKEN]

    def test_a_record_without_it_cannot_give_an_action_its_arguments(self, play):
        world = play(
            SECRET + "steps: [a: {shop.write: {what: '{{ inputs.token }}'}}]", {"token": TOKEN}, a=[HANG]
        )
        state = journals.folded(journals.through_json(world.main.turns, list[Turn], withhold=True))
        with pytest.raises(ValueWithheld):
            reveal(state.steps["a"].input)


class TestLimits:
    def test_a_run_may_have_exactly_its_limit_of_steps(self, play):
        assert play("steps: [a: 1, b: 2]", limits=Limits(run_steps=2)).status == "succeeded"
        world = play("steps: [a: 1, b: 2, c: 3]", limits=Limits(run_steps=2))
        assert world.error == ("c", "flow.limit")
        assert "limits.run_steps" in world.main.state.ended.error.message

    @pytest.mark.parametrize(
        "text",
        [
            "steps: [r: {wf.repeat: [], max: 1000000000, on_fail: continue}]",
            "steps: [e: {wf.for_each: range(999), as: i, on_iteration_fail: continue, steps: [v: 1]}]",
            "{initial: s, states: {s: {next: [goto: s]}}}",
        ],
    )
    def test_no_loop_or_handler_escapes_it(self, play, text):
        world = play(text, limits=Limits(run_steps=20))
        assert world.error[1] == "flow.limit"
        assert len(world.main.decided()) < 100

    def test_undos_run_beyond_it(self, play):
        world = play("steps: [$a, $b, $c]", limits=Limits(run_steps=2))
        assert (world.error, world.effects) == (("c", "flow.limit"), ["a", "b", "undo b", "undo a"])

    def test_a_run_that_is_cancelled_as_it_reaches_the_limit_is_not_parked(self, play):
        text = "{recovery: hold, steps: [p: {wf.parallel: {x: [$a], y: [$b, $c]}}]}"
        world = play(text, limits=Limits(run_steps=3), a=[HANG]).cancel().answer("p.x.a")
        assert (world.error[1], world.effects) == ("flow.limit", ["a", "b", "undo a", "undo b"])

    def test_a_value_over_the_limit_fails_only_its_own_iteration(self, play):
        text = """
            steps: [e: {wf.for_each: [1, 500, 2], as: n, on_iteration_fail: continue, retain: failed,
                        steps: [v: "{{ range(n) }}"]}]
            outputs: {errors: "{{ e.iterations.map(i, i.error) }}"}"""
        [error] = play(text, limits=Limits(value_bytes=400)).outputs["errors"]
        assert (error["step"], error["code"]) == ("e[1].v", "flow.limit")
        assert "limits.value_bytes" in error["message"]

    def test_calls_nest_only_so_deep(self, play):
        files = {"b.yaml": "steps: [c: {wf.call: ./c.yaml}]", "c.yaml": "steps: []"}
        text = "steps: [b: {wf.call: ./b.yaml}]"
        assert play(text, files=files, limits=Limits(call_depth=2)).status == "succeeded"
        world = play(text, files=files, limits=Limits(call_depth=1))
        assert (world.error, world.children[0].decided(StepStarted)) == (("b", "flow.limit"), [])
