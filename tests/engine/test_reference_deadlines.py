"""The reference's Composite-Construct Timeouts."""

import pytest

from tests.support.world import HANG, LOST, QUEUED, START_MS

NAP = "[nap: {wf.wait: {for: 1h}}]"


class TestCompositeConstructTimeouts:
    @pytest.mark.parametrize(
        "body",
        [
            f"wf.for_each: [1, 2], as: n, on_iteration_fail: continue, steps: {NAP}",
            f"wf.parallel: {{x: {NAP}}}, on_branch_fail: continue",
            f"wf.repeat: {NAP}, max: 2",
            "wf.call: ./c.yaml",
        ],
    )
    def test_the_construct_fails_whatever_its_own_policy_for_failures(self, play, body):
        world = play(f"steps: [c: {{{body}, timeout: 5s}}]", files={"c.yaml": f"steps: {NAP}"})
        assert world.advance("4999ms").status == "waiting"
        assert (world.advance("1ms").error, world.outcomes["c"]) == (("c", "flow.timeout"), "failed")
        assert {outcome for path, outcome in world.outcomes.items() if path != "c"} <= {"cancelled"}
        assert {child.state.status for child in world.children} <= {"cancelled"}

    def test_the_deadline_counts_from_the_start_of_the_construct(self, play):
        world = play(
            "steps: [w: {wf.wait: {for: 1m}}, c: {wf.repeat: [$a], max: 1, timeout: 5s}]", a=[QUEUED]
        )
        assert list(world.advance("1m").timers.values()) == [START_MS + 65_000]

    def test_a_zero_timeout_starts_nothing(self, play):
        world = play("steps: [c: {wf.parallel: {x: [$a]}, timeout: 0s}]")
        assert (world.error, world.attempts) == (("c", "flow.timeout"), {})

    def test_its_own_recovery_and_on_fail_apply_and_outlast_the_deadline(self, play):
        world = play("""
            steps:
              - c:
                  wf.parallel: {x: [$a, nap: {wf.wait: {for: 1h}}]}
                  timeout: 5s
                  recovery: compensate
                  on_fail:
                    steps: [rest: {wf.wait: {for: 1m}}, tell: {shop.write: {what: "{{ error.code }}"}}]
                    then: continue
            outputs: {c: "{{ c }}"}""").advance("2m")
        assert (world.outputs, world.effects) == ({"c": None}, ["a", "undo a", "flow.timeout"])

    def test_an_enclosing_iteration_policy_applies(self, play):
        inner = f"[c: {{wf.repeat: {NAP}, max: 1, timeout: 1s}}]"
        text = f"steps: [e: {{wf.for_each: [1], as: n, on_iteration_fail: continue, steps: {inner}}}]\n"
        world = play(text + "outputs: {code: '{{ e.iterations[0].error.code }}'}").advance("1s")
        assert world.outputs == {"code": "flow.timeout"}

    def test_the_caller_does_not_wait_for_its_child_and_the_childs_result_is_late(self, play):
        text = "steps: [c: {wf.call: ./c.yaml, timeout: 1s, catch: [value: {n: 0}]}, $b]\n"
        text += "outputs: {n: '{{ c.n }}'}"
        world = play(text, files={"c.yaml": "{steps: [$a], outputs: {n: 1}}"}, a=[HANG], b=[HANG]).advance(
            "1s"
        )
        [child] = world.children
        assert (world.outcomes["c"], child.state.status) == ("recovered", "running")
        world.answer("a", run=child.run.created.run).answer("b")
        assert (world.outputs, child.state.status) == ({"n": 0}, "cancelled")
        assert world.effects == ["a", "b", "undo a"]

    def test_the_deadline_does_not_abandon_a_write_that_is_held_in_a_child(self, play):
        world = play(
            "steps: [c: {wf.call: ./c.yaml, timeout: 1s}]", files={"c.yaml": "steps: [$a]"}, a=[LOST]
        )
        [child] = world.advance("1s").children
        assert (world.error, child.state.status) == (("c", "flow.timeout"), "held")
        world.resolve("a", "value", {"id": "a"}, run=child.run.created.run)
        assert (child.state.status, world.effects) == ("cancelled", ["a", "undo a"])

    def test_a_write_in_flight_is_ambiguous_and_comes_before_the_timeout(self, play):
        world = play("steps: [c: {wf.parallel: {x: [$a]}, timeout: 1s, on_fail: continue}]", a=[HANG])
        assert (world.advance("1s").status, world.held) == ("held", ["c.x.a"])

    def test_its_result_then_lifts_the_hold_and_is_undone(self, play):
        world = play("steps: [c: {wf.parallel: {x: [$a, $b]}, timeout: 1s}]", a=[HANG])
        world.advance("1s").answer("c.x.a")
        assert (world.error, world.effects) == (("c", "flow.timeout"), ["a", "undo a"])

    def test_on_unknown_fail_takes_the_place_of_the_timeout_at_any_depth(self, play):
        inner = "[r: {wf.repeat: [w: {shop.write: {what: w}, on_unknown: fail}], max: 1}]"
        world = play(f"steps: [c: {{wf.parallel: {{x: {inner}}}, timeout: 1s}}]", w=[HANG])
        assert world.advance("1s").error == ("c.x.r[0].w", "action.unknown")

    def test_a_read_in_flight_and_a_write_not_yet_claimed_simply_end(self, play):
        text = "steps: [c: {wf.parallel: {x: [r: {shop.add: {n: 1}}], y: [$a]}, timeout: 1s}, $b]"
        world = play(text, r=[HANG], a=[QUEUED]).advance("1s")
        assert (world.error, world.effects) == (("c", "flow.timeout"), [])
        assert world.answer("c.x.r").outcomes["c.x.r"] == world.outcomes["c.y.a"] == "cancelled"

    def test_a_write_claimed_just_as_the_deadline_passes_is_ambiguous(self, play):
        world = play("steps: [c: {wf.parallel: {x: [$a]}, timeout: 1s}]", a=[QUEUED])
        with world.stalled():
            world.advance("1s").answer("c.x.a", HANG)
        assert world.held == ["c.x.a"]

    def test_a_result_accepted_before_the_deadline_wins_however_late_it_is_decided(self, play):
        world = play("steps: [c: {wf.parallel: {x: [$a]}, timeout: 1s}]", a=[HANG])
        with world.stalled():
            world.answer("c.x.a").advance("1h")
        assert world.status == "succeeded"
