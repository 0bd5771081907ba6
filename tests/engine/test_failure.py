"""The failure order, 5 to 9, with undo and cancellation."""

import pytest

from tests.support.world import BUSY, HANG, LOST, QUEUED, REFUSED, WORKS, fails
from workfile_celery.engine import inputs
from workfile_celery.engine.failure import can_retry

FAIL = "f: {wf.fail: no.luck}"
TELL = "[tell: {shop.write: {what: 'told {{ error.step }}'}}]"


def scope(name, steps, keys=""):
    return f"{name}: {{wf.choose: [{{when: 'true', steps: [{steps}]}}], {keys}}}"


class TestCatch:
    TEXT = """
        steps:
          - a:
              shop.write: {what: a}
              undo: [$never]
              catch:
                - {code: [one.a, "two.*"], value: {id: first}}
                - {code: "t*", steps: [seen: "{{ error.code }}"], value: {id: "{{ seen }}"}}
                - {code: quiet.one}
        outputs: {id: "{{ a.id }}"}"""

    @pytest.mark.parametrize(
        ("code", "bound"),
        [("one.a", "first"), ("two.b", "first"), ("three.c", "three.c"), ("quiet.one", None)],
    )
    def test_the_first_match_recovers_the_step(self, play, code, bound):
        world = play(self.TEXT, a=[fails(code)])
        assert (world.outputs, world.outcomes["a"]) == ({"id": bound}, "recovered")

    @pytest.mark.parametrize("code", ["one.ab", "ONE.A"])
    def test_any_other_code_goes_on(self, play, code):
        assert play(self.TEXT, a=[fails(code)]).error == ("a", code)

    def test_it_comes_after_retries_and_before_on_fail(self, play):
        handlers = "catch: [steps: [$c]], on_fail: {steps: [$o]}"
        text = "steps: [a: {shop.add: {n: 1}, retry: {attempts: 2}, " + handlers + "}]"
        assert play(text, a=[BUSY]).effects == []
        assert play(text, a=[BUSY, BUSY]).effects == ["c"]

    def test_a_failure_in_a_handler_is_not_caught_again_and_goes_to_on_fail(self, play):
        catch = "catch: [{code: shop.*, steps: [$c]}, steps: [$never]]"
        world = play(
            f"steps: [a: {{shop.add: {{n: 1}}, {catch}, on_fail: {{steps: {TELL}}}}}]", a=[REFUSED], c=[BUSY]
        )
        assert (world.error, world.effects) == (("a.(catch).c", "shop.busy"), ["told a.(catch).c"])

    def test_a_recovered_step_is_not_undone_but_its_handlers_steps_are(self, play):
        text = f"steps: [a: {{shop.write: {{what: a}}, undo: [$never], catch: [steps: [$c]]}}, {FAIL}]"
        assert play(text, a=[REFUSED]).effects == ["c", "undo c"]


class TestOnFail:
    @pytest.mark.parametrize(
        ("then", "status", "rest"), [("fail", "failed", []), ("continue", "succeeded", ["b"])]
    )
    def test_its_steps_see_the_step_that_first_failed(self, play, then, status, rest):
        world = play(
            f"steps: [{scope('s', scope('t', FAIL), f'on_fail: {{steps: {TELL}, then: {then}}}')}, $b]"
        )
        assert (world.status, world.effects) == (status, ["told s.t.f", *rest])

    @pytest.mark.parametrize(("then", "step"), [("fail", "s.f"), ("continue", "s.(on_fail).o")])
    def test_a_failure_of_its_steps_fails_the_step(self, play, then, step):
        text = f"steps: [{scope('s', FAIL, f'on_fail: {{steps: [$o], then: {then}}}')}]"
        assert play(text, o=[REFUSED]).error[0] == step

    def test_without_recovery_a_continued_scope_keeps_its_undos_for_the_run(self, play):
        text = f"steps: [{scope('s', f'$a, {FAIL}', 'on_fail: continue')}, $b]"
        assert play(text).effects == ["a", "b"]
        assert play(text, b=[REFUSED]).effects == ["a", "undo a"]


class TestUndo:
    def test_undos_run_one_at_a_time_latest_finished_first_and_the_run_ends_after_them(self, play):
        text = f"steps: [$a, p: {{wf.parallel: {{x: [$b], y: [$c, $d]}}}}, {FAIL}]"
        world = play(text, b=[HANG], d=[HANG], back=[HANG] * 4).answer("p.x.b").answer("p.y.d")
        for path in ("p.y.d", "p.x.b", "p.y.c", "a"):
            assert (world.status, world.main.state.working) == ("running", {f"{path}.(undo).back"})
            world.answer(f"{path}.(undo).back")
        assert world.error == ("f", "no.luck")

    def test_an_undo_sees_its_own_iteration_whatever_is_retained(self, play):
        world = play("""
            steps:
              - prefix: P
              - e:
                  wf.for_each: [x, y]
                  as: i
                  retain: none
                  steps:
                    - w:
                        shop.write: {what: "{{ i }}"}
                        undo: [back: {shop.write: {what: "{{ prefix }} {{ w.id }} {{ current.index }}"}}]
              - f: {wf.fail: no.luck}""")
        assert world.effects == ["x", "y", "P y 1", "P x 0"]

    def test_a_failed_undo_is_reported_and_the_others_still_run(self, play):
        world = play(f"steps: [$a, $b, {FAIL}]", back=[REFUSED])
        assert (world.error, world.effects) == (("f", "no.luck"), ["a", "b", "undo a"])
        assert [error.step for error in world.main.state.ended.undo_errors] == ["b.(undo).back"]

    def test_a_failed_undo_is_reported_on_a_run_that_succeeds(self, play):
        text = f"steps: [{scope('s', f'$a, {FAIL}', 'recovery: compensate, on_fail: continue')}]"
        ended = play(text, back=[REFUSED]).main.state.ended
        assert (ended.status, len(ended.undo_errors)) == ("succeeded", 1)

    def test_an_unknown_undo_holds_the_run_and_the_rest_wait_for_it(self, play):
        world = play(f"steps: [$a, $b, {FAIL}]", back=[LOST])
        assert (world.held, world.effects[-1]) == (["b.(undo).back"], "undo b")
        assert world.resolve("b.(undo).back", "value", {"id": "x"}).effects[-1] == "undo a"

    def test_the_steps_of_an_undo_are_not_themselves_undone(self, play):
        assert play(
            f"steps: [a: {{shop.write: {{what: a}}, undo: [$b, $c]}}, {FAIL}]", c=[REFUSED]
        ).effects == ["a", "b"]


class TestRecovery:
    def test_compensate_undoes_the_scope_before_on_fail_and_only_once(self, play):
        inner = scope("s", f"$b, {FAIL}", f"recovery: compensate, on_fail: {{steps: {TELL}}}")
        assert play(f"steps: [$a, {inner}]").effects == ["a", "b", "undo b", "told s.f", "undo a"]

    def test_without_it_on_fail_comes_before_the_runs_compensation(self, play):
        inner = scope("s", f"$b, {FAIL}", f"on_fail: {{steps: {TELL}}}")
        assert play(f"steps: [$a, {inner}]").effects == ["a", "b", "told s.f", "undo b", "undo a"]

    def test_a_scope_that_succeeds_hands_its_undos_outwards(self, play):
        text = f"steps: [{scope('s', '$a', 'recovery: compensate')}, $b, {FAIL}]"
        assert play(text).effects == ["a", "b", "undo b", "undo a"]

    @pytest.mark.parametrize("inside", ["$b", f"$b, {FAIL}"])
    def test_none_is_a_commit_point_whether_it_succeeds_or_fails(self, play, inside):
        inner = scope("s", scope("t", inside), "recovery: none")
        assert play(f"steps: [$a, {inner}, {FAIL}]").effects == ["a", "b", "undo a"]

    def test_an_inner_compensate_works_inside_none(self, play):
        inner = scope("s", "$b, " + scope("t", f"$c, {FAIL}", "recovery: compensate"), "recovery: none")
        assert play(f"{{recovery: none, steps: [$a, {inner}]}}").effects == ["a", "b", "c", "undo c"]

    def test_a_failed_iteration_under_continue_is_undone_before_the_next_and_only_once(self, play):
        loop = "e: {wf.for_each: [1, 2], as: i, on_iteration_fail: continue, steps: [$a, $b]}"
        text = f"steps: [{loop}, {FAIL}]"
        assert play(text, b=[REFUSED]).effects == ["a", "undo a", "a", "b", "undo b", "undo a"]


class TestParking:
    def test_the_failed_step_is_parked_and_nothing_is_undone(self, play):
        world = play(f"{{recovery: hold, steps: [$a, {scope('s', '$b, $c, $d')}]}}", c=[REFUSED]).advance(
            "7d"
        )
        assert (world.held, world.effects) == (["s.c"], ["a", "b"])
        assert (world.resolve("s.c", "retry").status, world.effects) == ("succeeded", ["a", "b", "c", "d"])

    def test_each_retry_has_its_attempts_and_handlers_anew(self, play):
        keys = f"retry: {{attempts: 2}}, catch: [steps: [{FAIL}]], on_fail: {{steps: {TELL}}}"
        world = play(f"{{recovery: hold, steps: [a: {{shop.add: {{n: 1}}, {keys}}}]}}", a=[BUSY] * 5)
        assert world.resolve("a", "retry").resolve("a", "retry").status == "succeeded"
        assert (len(world.attempts_of("a")), world.effects) == (
            6,
            ["told a.(catch).f", "told a.(catch)[1].f"],
        )

    @pytest.mark.parametrize(
        "body",
        [
            "shop.add: {n: '{{ 1 % 0 }}'}",
            "wf.route: 1 % 0, cases: {0: []}, else: []",
            "wf.choose: [{when: 1 % 0 == 0, steps: []}]",
            "wf.for_each: range(1 % 0), as: i, steps: []",
            "wf.parallel: {x: []}, timeout: 0s",
            "wf.wait_for: {event.received: {name: x}}, match: {a: '{{ 1 % 0 }}'}",
        ],
    )
    def test_a_step_that_cannot_begin_is_parked_again_after_each_retry(self, play, body):
        world = play(f"{{recovery: hold, steps: [s: {{{body}, on_fail: {{steps: {TELL}}}}}]}}")
        assert world.resolve("s", "retry").resolve("s", "retry").held == ["s"]
        assert (world.resolve("s", "fail").error[0], world.effects) == ("s", ["told s"] * 3)

    def test_a_value_makes_it_succeed(self, play):
        text = "{recovery: hold, steps: [$a], outputs: {id: '{{ a.id }}'}}"
        assert play(text, a=[REFUSED]).resolve("a", "value", {"id": "told"}).outputs == {"id": "told"}

    def test_fail_passes_every_hold_on_the_way_out_and_compensates(self, play):
        inner = scope(
            "s", scope("t", "$b, $c", "recovery: hold"), f"recovery: hold, on_fail: {{steps: {TELL}}}"
        )
        world = play(f"{{recovery: hold, steps: [$a, {inner}]}}", c=[REFUSED]).resolve("s.t.c", "fail")
        assert (world.error[0], world.effects) == ("s.t.c", ["a", "b", "told s.t.c", "undo b", "undo a"])

    def test_a_hold_comes_before_the_scopes_on_fail_and_after_the_steps_own(self, play):
        assert play(f"steps: [{scope('s', FAIL, 'recovery: hold, on_fail: continue')}]").held == ["s.f"]
        text = f"{{recovery: hold, steps: [{scope('s', FAIL, 'on_fail: continue')}]}}"
        assert play(text).status == "succeeded"

    def test_a_scope_that_has_been_compensated_is_parked_whole_and_never_runs_again(self, play):
        world = play(f"{{recovery: hold, steps: [{scope('s', f'$a, {FAIL}', 'recovery: compensate')}]}}")
        assert (world.held, can_retry(world.main.state.steps["s"])) == (["s"], False)
        assert (world.resolve("s", "retry").error[0], world.effects) == ("s.f", ["a", "undo a"])

    def test_failing_one_of_two_parked_branches_ends_both(self, play):
        world = play(
            "steps: [p: {wf.parallel: {x: [$a], y: [$b]}, recovery: hold}]", a=[REFUSED], b=[REFUSED]
        )
        assert world.held == ["p.x.a", "p.y.b"]
        assert world.resolve("p.y.b", "fail").error == ("p.y.b", "shop.refused")

    @pytest.mark.parametrize("status", ["failed", "cancelled"])
    def test_a_fault_in_outputs_parks_the_run(self, play, status):
        world = play("{recovery: hold, steps: [$a], outputs: {q: '{{ 1 / 0 }}'}}")
        assert world.held == [""]
        world.cancel() if status == "cancelled" else world.resolve("", "fail")
        assert (world.status, world.effects) == (status, ["a", "undo a"])


class TestCancellation:
    def test_a_run_that_has_not_started_never_does(self, play):
        world = play("steps: []")
        fresh = type(world)(world.plan)
        with fresh.stalled():
            fresh.start().main.inbox.insert(1, inputs.CancelRequested())
        assert (fresh.status, fresh.main.state.started_ms) == ("cancelled", None)
        fresh.audit()

    @pytest.mark.parametrize(("outcome", "undone"), [(WORKS, ["undo c"]), (REFUSED, []), (BUSY, [])])
    def test_it_waits_for_a_write_in_flight_and_survives_a_lost_undo(self, play, outcome, undone):
        keyed = (
            "b: {shop.write: {what: b}, undo: [refund: {shop.charge: null, idempotency_key: \"'undo b'\"}]}"
        )
        world = play(f"steps: [$a, {keyed}, $c, $never]", c=[HANG], refund=[LOST]).cancel().cancel()
        assert world.status == "running"
        assert world.answer("c", outcome).status == "cancelled"
        assert world.effects == ["a", "b", "c", *undone, "undo b", "undo b", "undo a"]

    def test_a_write_that_no_worker_has_claimed_is_withdrawn(self, play):
        world = play("steps: [$a]", a=[QUEUED]).cancel()
        assert (world.status, world.outcomes, world.effects) == ("cancelled", {"a": "cancelled"}, [])

    def test_one_that_is_claimed_meanwhile_is_awaited(self, play):
        world = play("steps: [$a]", a=[QUEUED])
        with world.stalled():
            world.cancel().answer("a", HANG)
        assert (world.answer("a").status, world.effects) == ("cancelled", ["a", "undo a"])

    @pytest.mark.parametrize("script", [[HANG], [BUSY]])
    def test_a_read_or_a_pause_is_not_awaited_and_no_handler_runs(self, play, script):
        text = "steps: [r: {shop.fetch: null, catch: [steps: [$c]], on_fail: {steps: [$o]}}]"
        world = play(text, r=script).cancel()
        assert (world.status, world.effects) == ("cancelled", [])

    def test_a_handler_is_cancelled_like_any_other_steps(self, play):
        world = play("steps: [r: {shop.add: {n: 1}, catch: [steps: [$c, $never]]}]", r=[REFUSED], c=[HANG])
        assert (world.cancel().answer("r.(catch).c").status, world.effects) == ("cancelled", ["c", "undo c"])

    def test_a_keyed_write_in_doubt_is_reissued_so_that_it_can_be_undone(self, play):
        text = "steps: [k: {shop.charge: null, idempotency_key: \"'k'\", undo: [$refund]}]"
        world = play(text, k=[HANG]).cancel().answer("k", LOST)
        assert (world.status, world.effects) == ("cancelled", ["k", "k", "refund"])

    def test_it_abandons_a_write_that_is_held_now(self, play):
        world = play("steps: [$a, $b]", b=[LOST]).cancel()
        assert (world.status, world.outcomes["b"], world.effects) == (
            "cancelled",
            "unknown",
            ["a", "b", "undo a"],
        )

    def test_a_write_that_turns_unknown_afterwards_is_held(self, play):
        world = play("steps: [$a]", a=[HANG]).cancel().answer("a", LOST)
        assert world.held == ["a"]
        assert (world.resolve("a", "value", {"id": "a"}).status, world.effects) == (
            "cancelled",
            ["a", "undo a"],
        )

    def test_a_parked_step_is_given_up(self, play):
        world = play("{recovery: hold, steps: [$a, $b]}", b=[REFUSED]).cancel()
        assert (world.status, world.effects) == ("cancelled", ["a", "undo a"])

    def test_so_is_one_that_is_parked_inside_an_undo(self, play):
        undo = scope("s", "$u", "recovery: hold")
        world = play(f"steps: [$a, b: {{shop.write: {{what: b}}, undo: [{undo}]}}, {FAIL}]", u=[REFUSED])
        assert world.held == ["b.(undo).s.u"]
        assert (world.cancel().error, world.effects) == (("f", "no.luck"), ["a", "b", "undo a"])

    def test_it_does_not_interrupt_compensation(self, play):
        world = play(f"steps: [$a, $b, {FAIL}]", back=[QUEUED]).cancel().answer("b.(undo).back")
        assert (world.error, world.effects) == (("f", "no.luck"), ["a", "b", "undo b", "undo a"])

    def test_under_recovery_none_nothing_is_undone(self, play):
        assert play("{recovery: none, steps: [$a, $b]}", b=[QUEUED]).cancel().effects == ["a"]

    def test_it_is_too_late_once_the_run_has_ended(self, play):
        assert play("steps: [$a]").cancel().status == "succeeded"
