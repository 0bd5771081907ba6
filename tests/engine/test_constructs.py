"""What each construct does when nothing goes wrong around it."""

import pytest

from tests.support.world import HANG, LOST, REFUSED, START_MS, fails
from workfile_celery.engine import inputs

N = "inputs: {n: {type: int, default: 0}}\n"


class TestRenderRouteAndChoose:
    def test_a_template_sees_the_scope_and_with(self, play):
        world = play("""
            steps:
              - title: T
              - page:
                  wf.render: {head: "{{ title }}", body: "{{#each names as name}}<li>{{ name }}{{/each}}"}
                  with: {names: ["a&b", c]}
                  escape: html
            outputs: {page: "{{ page }}"}""")
        assert world.outputs == {"page": {"head": "T", "body": "<li>a&amp;b<li>c"}}

    @pytest.mark.parametrize(("n", "scope"), [(0, {"a": "zero"}), (1, {"a": "one", "b": 1}), (2, {})])
    def test_a_route_binds_the_scope_of_its_case(self, play, n, scope):
        text = "steps: [r: {wf.route: inputs.n, cases: {0: [a: zero], 1: [a: one, b: 1]}, else: []}]\n"
        assert play(N + text + "outputs: {r: '{{ r }}'}", {"n": n}).outputs == {"r": scope}

    @pytest.mark.parametrize(("n", "scope"), [(500, {"a": "large"}), (50, {"a": "medium"}), (5, None)])
    def test_the_first_true_arm_runs_and_none_gives_null(self, play, n, scope):
        arms = "[{when: inputs.n > 100, steps: [a: large]}, {when: inputs.n > 10, steps: [a: medium]}]"
        text = N + "steps: [c: {wf.choose: " + arms + "}]\noutputs: {c: '{{ c }}'}"
        assert play(text, {"n": n}).outputs == {"c": scope}

    @pytest.mark.parametrize(
        "body",
        [
            "wf.value: '{{ 1 / inputs.n }}'",
            "wf.value: 1, when: 1 / inputs.n > 0",
            "shop.add: {n: '{{ 1 % inputs.n }}'}",
            "wf.route: 1 % inputs.n, cases: {0: []}, else: []",
            "wf.choose: [{when: 1 / inputs.n > 0, steps: []}]",
            "wf.for_each: range(1 % inputs.n), as: i, steps: []",
            "wf.repeat: [], max: 1, until: 1 / inputs.n > 0",
            "wf.repeat: [], max: 2, every: '{{ 0s - 1s }}'",
            "wf.wait: {for: '{{ 0s - 1s }}'}",
            "wf.wait_for: {event.received: {name: x}}, match: {a: '{{ 1 / inputs.n }}'}",
            "wf.stop: null, result: {a: '{{ 1 / inputs.n }}'}",
            "wf.fail: my.code, details: '{{ 1 / inputs.n }}'",
        ],
    )
    def test_a_fault_fails_its_step(self, play, body):
        assert play(N + "steps: [s: {" + body + "}]").error == ("s", "flow.expression")


class TestForEach:
    def loop(self, keys="", source="[1, 2, 3]"):
        body = "[v: {shop.add: {n: '{{ i * 10 }}', by: '{{ current.index }}'}}]"
        loop = f"steps: [e: {{wf.for_each: {source}, as: i, steps: {body}, {keys}}}]\n"
        return loop + "outputs: {e: '{{ e }}'}"

    def test_iterations_are_in_source_order_however_they_finish(self, play):
        world = play(self.loop("concurrency: 3"), v=[HANG] * 3)
        world.answer("e[2].v").answer("e[0].v").answer("e[1].v")
        iterations = [{"i": i, "v": v, "error": None} for i, v in ((1, 10), (2, 21), (3, 32))]
        assert world.outputs["e"] == {"count": 3, "succeeded": 3, "failed": 0, "iterations": iterations}

    @pytest.mark.parametrize(("keys", "most"), [("", 1), ("concurrency: 4", 4)])
    def test_no_more_than_concurrency_run_at_once(self, play, keys, most):
        world = play(self.loop(keys, "range(9)"), v=[HANG] * 9)
        for left in range(9, 0, -1):
            assert len(world.main.state.working) == min(most, left)
            world.answer(max(world.main.state.working))
        assert world.outputs["e"]["count"] == 9

    def test_an_empty_list_is_a_success(self, play):
        assert play(self.loop(source="range(0)")).outputs["e"]["iterations"] == []

    def test_the_first_failure_cancels_the_others_and_starts_no_more(self, play):
        world = play(self.loop("concurrency: 2"), v=[HANG, REFUSED])
        assert world.error == ("e[1].v", "shop.refused")
        assert world.outcomes == {"e[1].v": "failed", "e[0].v": "cancelled", "e": "failed"}

    @pytest.mark.parametrize(("retain", "kept"), [("all", [1, 2, 3]), ("failed", [2]), ("none", [])])
    def test_under_continue_failures_are_counted_and_retain_limits_only_iterations(self, play, retain, kept):
        text = self.loop(f"on_iteration_fail: continue, retain: {retain}")
        loop = play(text, scripts={"e[1].v": [fails(details={"why": 1})]}).outputs["e"]
        assert (loop["count"], loop["succeeded"], loop["failed"]) == (3, 2, 1)
        assert [iteration["i"] for iteration in loop["iterations"]] == kept
        error = {"step": "e[1].v", "code": "shop.refused", "message": "It failed.", "details": {"why": 1}}
        assert [i["error"] for i in loop["iterations"]] == [error if i == 2 else None for i in kept]

    @pytest.mark.parametrize(
        "first",
        [
            "wf.for_each: [1], as: i, on_iteration_fail: continue, steps: [f: {wf.fail: no.luck}, v: 1]",
            "wf.for_each: [1], as: i, steps: [v: {wf.value: 1, when: run.dry_run}]",
        ],
    )
    def test_a_step_that_did_not_run_is_a_null_member_of_its_iteration(self, play, first):
        callee = """
            schemas: {It: {type: object, required: [v], properties: {v: {type: [integer, "null"]}}}}
            inputs: {all: "list[It]"}
            steps: []"""
        text = "steps: [e: {" + first + "}, c: {wf.call: ./c.yaml, with: {all: '{{ e.iterations }}'}}]"
        assert play(text, files={"c.yaml": callee}).status == "succeeded"

    def test_current_belongs_to_the_innermost_loop(self, play):
        world = play("""
            steps:
              - e:
                  wf.for_each: [a, b]
                  as: i
                  steps:
                    - r: {wf.repeat: [inner: "{{ current.index }}"], max: 3}
                    - outer: "{{ current.index }}"
            outputs: {seen: "{{ e.iterations.map(x, [x.r.last.inner, x.outer]) }}"}""")
        assert world.outputs == {"seen": [[2, 0], [2, 1]]}


class TestParallel:
    def both(self, keys=""):
        return f"steps: [p: {{wf.parallel: {{x: [$a], y: [$b, $c]}}, {keys}}}]\noutputs: {{p: '{{{{ p }}}}'}}"

    def test_branches_run_at_once_and_all_are_awaited(self, play):
        world = play(self.both(), a=[HANG])
        assert (world.status, world.effects) == ("running", ["a", "b", "c"])
        assert world.answer("p.x.a").outputs["p"]["x"] == {"a": {"id": "a"}, "error": None}

    def test_a_failure_waits_for_a_siblings_write_and_undoes_it(self, play):
        world = play(self.both(), a=[HANG], b=[HANG]).answer("p.x.a", REFUSED)
        assert world.status == "running"
        assert (world.answer("p.y.b").error, world.effects) == (
            ("p.x.a", "shop.refused"),
            ["a", "b", "undo b"],
        )

    def test_of_two_failures_the_first_is_reported(self, play):
        world = play(self.both(), a=[HANG], b=[HANG]).answer("p.y.b", fails("first.one"))
        assert world.answer("p.x.a", REFUSED).error == ("p.y.b", "first.one")

    def test_under_continue_a_failed_branch_is_undone_at_once_and_shows_its_error(self, play):
        world = play(self.both("on_branch_fail: continue"), a=[HANG], c=[REFUSED])
        assert world.effects == ["a", "b", "undo b"]
        assert world.answer("p.x.a").outputs["p"]["y"]["error"]["step"] == "p.y.c"

    def test_the_loser_of_a_race_is_cancelled_undone_and_null(self, play):
        world = play(self.both("mode: race"), a=[HANG], c=[HANG]).answer("p.x.a")
        assert world.answer("p.y.c").outputs["p"] == {"x": {"a": {"id": "a"}, "error": None}, "y": None}
        assert world.effects == ["a", "b", "c", "undo c", "undo b"]

    def test_a_race_has_one_winner_when_both_results_are_already_there(self, play):
        world = play(self.both("mode: race"), a=[HANG], c=[HANG])
        with world.stalled():
            world.answer("p.y.c").answer("p.x.a")
        assert (world.outputs["p"]["x"], world.effects[-1]) == (None, "undo a")

    def test_a_failure_ends_a_race_unless_the_policy_is_continue(self, play):
        assert play(self.both("mode: race"), a=[REFUSED]).error == ("p.x.a", "shop.refused")
        branches = play(self.both("mode: race, on_branch_fail: continue"), a=[REFUSED]).outputs["p"]
        assert (branches["x"]["error"]["code"], branches["y"]["c"]) == ("shop.refused", {"id": "c"})

    def test_a_losers_unknown_write_is_held_and_an_operator_can_let_the_winner_through(self, play):
        world = play(self.both("mode: race"), a=[HANG]).answer("p.x.a", LOST)
        assert world.held == ["p.x.a"]
        assert world.resolve("p.x.a", "fail").outputs["p"]["y"]["c"] == {"id": "c"}

    def test_winning_does_not_hide_a_losers_write_that_failed_as_unknown(self, play):
        text = "steps: [p: {mode: race, wf.parallel:"
        text += " {x: [w: {shop.write: {what: w}, on_unknown: fail}], y: [$b]}"
        assert play(text + "}]", w=[HANG]).answer("p.x.w", LOST).error == ("p.x.w", "action.unknown")
        text += ", on_branch_fail: continue}]\noutputs: {code: '{{ p.x.error.code }}'}"
        assert play(text, w=[HANG]).answer("p.x.w", LOST).outputs == {"code": "action.unknown"}


class TestRepeat:
    def poll(self, keys):
        body = "[n: {shop.add: {n: '{{ current.previous.n ?? 0 }}'}}]"
        return f"steps: [r: {{wf.repeat: {body}, {keys}}}]\noutputs: {{r: '{{{{ r }}}}'}}"

    @pytest.mark.parametrize("keys", ["until: n == 3, max: 9", "until: n == 3, max: 3", "max: 3"])
    def test_it_ends_when_until_holds_or_without_one_after_max(self, play, keys):
        passes = [{"n": n, "error": None} for n in (1, 2, 3)]
        assert play(self.poll(keys)).outputs["r"] == {"count": 3, "last": passes[-1], "iterations": passes}

    def test_it_is_exhausted_when_until_never_holds(self, play):
        world = play(self.poll("until: n == 3, max: 2"))
        assert (world.error, len(world.attempts)) == (("r", "flow.exhausted"), 2)

    def test_retain_spares_last_and_previous(self, play):
        loop = play(self.poll("max: 3, retain: none")).outputs["r"]
        assert (loop["last"]["n"], loop["iterations"]) == (3, [])

    def test_every_pauses_only_between_passes(self, play):
        world = play(self.poll("max: 3, every: 5s")).advance("10s")
        assert [attempt.at_ms - START_MS for attempt in world.attempts.values()] == [0, 5000, 10_000]
        assert world.status == "succeeded"

    def test_a_failed_pass_fails_the_loop(self, play):
        assert play(self.poll("max: 3"), n=[1, REFUSED]).error == ("r[1].n", "shop.refused")


class TestWait:
    @pytest.mark.parametrize("subject", ["{for: 1h}", "{until: 2026-01-01T02:00:00+01:00}"])
    def test_it_ends_on_time(self, play, subject):
        world = play(f"steps: [w: {{wf.wait: {subject}}}]")
        assert world.advance("3599999ms").status == "waiting"
        assert world.advance("1ms").status == "succeeded"

    @pytest.mark.parametrize("subject", ["{for: 0s}", "{until: 1960-01-01T00:00:00Z}"])
    def test_a_time_that_has_come_needs_no_timer(self, play, subject):
        assert play(f"steps: [w: {{wf.wait: {subject}}}]").status == "succeeded"

    def test_the_longest_wait_can_be_set_and_cancelled(self, play):
        assert play("steps: [w: {wf.wait: {for: 999999999d}}]").cancel().status == "cancelled"


class TestCall:
    CALLER = "{steps: [c: {wf.call: ./c.yaml, with: {n: 41}}], outputs: {c: '{{ c }}'}}"

    def call(self, play, callee, caller=CALLER, **scripts):
        world = play(caller, files={"c.yaml": N + callee}, **scripts)
        return world, world.children[0].run.created.run

    def test_the_child_gets_inputs_and_a_parent_and_gives_its_result(self, play):
        world, _ = self.call(
            play, "steps: []\noutputs: {n: '{{ inputs.n + 1 }}', parent: '{{ run.parent }}'}"
        )
        assert world.outputs == {"c": {"n": 42, "parent": "main"}}

    def test_the_childs_failure_fails_the_step_with_its_code_after_the_child_is_undone(self, play):
        world, _ = self.call(play, "steps: [$a, $b]", b=[fails(details=[1])])
        assert (world.error, world.effects) == (("c", "shop.refused"), ["a", "undo a"])
        assert world.main.state.ended.error.details == [1]

    def test_cancelling_the_caller_cancels_the_child_and_abandons_its_hold(self, play):
        world, child = self.call(play, "steps: [$a, $b]", b=[LOST])
        assert world.cancel().status == world.runs[child].state.status == "cancelled"
        assert world.effects == ["a", "b", "undo a"]

    def test_cancelling_the_child_fails_the_step(self, play):
        world, child = self.call(play, "steps: [w: {wf.wait: {for: 1h}}]")
        assert world.cancel(child).error == ("c", "flow.cancelled")

    def test_the_caller_is_held_while_its_child_is_and_stale_news_changes_nothing(self, play):
        world, child = self.call(play, "steps: [$a, w: {wf.wait: {for: 1h}}]", a=[LOST])
        [news] = [turn.input for turn in world.main.turns if isinstance(turn.input, inputs.ChildHeld)]
        assert world.resolve("c", "fail").status == "held"
        assert world.resolve("a", "value", {"id": "a"}, run=child).status == "waiting"
        assert world.post(news).status == "waiting"

    def test_each_iteration_and_each_retry_has_a_child_of_its_own(self, play):
        caller = "{recovery: hold, steps: [e: {wf.for_each: [1, 2], as: i, steps: [c: {wf.call: ./c.yaml}]}]}"
        world, first = self.call(play, "steps: [$a]", caller, a=[REFUSED, REFUSED, HANG])
        world.resolve("e[0].c", "retry").resolve("e[0].c", "retry")
        assert world.post(inputs.ChildEnded("e[0].c", first, "succeeded", {})).status == "waiting"
        world.answer("a", run=world.children[-1].run.created.run)
        assert [child.state.status for child in world.children] == ["failed"] * 2 + ["succeeded"] * 2


class TestStopAndFail:
    def test_a_stop_ends_the_run_from_any_depth_and_undoes_nothing(self, play):
        world = play(
            """
            steps:
              - $a
              - p:
                  wf.parallel:
                    x: [$b]
                    y: [w: {wf.wait: {for: 1h}}]
                    z: [e: {wf.for_each: [7], as: i, steps: [$c, s: {wf.stop: done, result: {i: "{{ i }}"}}]}]
              - $never
            outputs: {late: 1}""",
            b=[HANG],
        )
        assert world.status == "running"
        assert (world.answer("p.x.b").outputs, world.effects) == ({"i": 7}, ["a", "b", "c"])
        assert (world.outcomes["p.y.w"], world.outcomes["p"]) == ("cancelled", "succeeded")

    @pytest.mark.parametrize("handler", ["catch: [steps: STOP]", "on_fail: {steps: STOP}"])
    def test_a_stop_in_a_handler_makes_the_run_succeed(self, play, handler):
        handler = handler.replace("STOP", "[s: {wf.stop: null, result: {code: '{{ error.code }}'}}]")
        world = play("steps: [$a, r: {shop.add: {n: 1}, " + handler + "}, $never]", r=[REFUSED])
        assert (world.outputs, world.effects) == ({"code": "shop.refused"}, ["a"])

    def test_a_stop_in_an_undo_ends_only_that_undo(self, play):
        undo = "[c: {wf.parallel: {x: [s: {wf.stop: null}]}}, $never]"
        world = play("steps: [$a, b: {shop.write: {what: b}, undo: " + undo + "}, f: {wf.fail: no.luck}]")
        assert (world.error, world.effects) == (("f", "no.luck"), ["a", "b", "undo a"])

    def test_a_stop_in_a_reconcile_leaves_the_write_unknown(self, play):
        text = "steps: [w: {shop.write: {what: w}, reconcile: {steps: [s: {wf.stop: null}], done: 'true'}}]"
        assert play(text, w=[LOST]).held == ["w"]

    def test_fail_carries_its_message_and_details(self, play):
        world = play("steps: [f: {wf.fail: order.late, message: 'By {{ 2 }} days.', details: {days: 2}}]")
        error = {"step": "f", "code": "order.late", "message": "By 2 days.", "details": {"days": 2}}
        assert world.main.state.ended.error.as_value() == error
