"""The failure order, 1 to 4: retries, and attempts without a definite result."""

import pytest

from tests.support.world import BUSY, DOUBT, HANG, LOST, QUEUED, REFUSED, TIMEOUT, WORKS, fails
from workfile_celery.engine import inputs

READ, WRITE = "shop.add: {n: 1}", "shop.write: {what: pay}"
KEYED = "shop.charge: null, idempotency_key: \"'pay'\""
LOOKS = "reconcile: {steps: [look: {shop.lookup: {what: pay}}], done: look.present, value: {id: found}}"
ABSENT = {"present": False}
STILL_RUNNING = lambda path, attempt: inputs.AttemptUnknown(path, attempt, "timeout")  # noqa: E731


def one(*keys):
    return "{steps: [a: {" + ", ".join(keys) + "}], outputs: {a: '{{ a }}'}}"


def tries(world):
    return len(world.attempts_of("a"))


class TestRetries:
    @pytest.mark.parametrize("body", [READ, WRITE, KEYED])
    def test_only_a_retryable_failure_is_retried(self, play, body):
        world = play(one(body, "retry: {attempts: 9}"), a=[BUSY, BUSY, REFUSED])
        assert (world.error, tries(world)) == (("a", "shop.refused"), 3)

    def test_attempts_counts_the_first(self, play):
        world = play(one(READ, "retry: {attempts: 2}"), a=[BUSY] * 3)
        assert (world.error, tries(world)) == (("a", "shop.busy"), 2)

    def test_a_timed_out_read_is_retried_and_then_fails(self, play):
        world = play(one(READ, "retry: {attempts: 2}", "timeout: 1s"), a=[TIMEOUT] * 3)
        assert (world.error, tries(world)) == (("a", "action.timeout"), 2)

    def test_an_attempt_that_was_never_called_costs_nothing(self, play):
        assert play(one(WRITE), a=[inputs.AttemptWithdrawn] * 7).effects == ["pay"]


class TestReissuing:
    @pytest.mark.parametrize("body", [READ, KEYED, "event.emit: {name: x}"])
    def test_after_a_lost_worker_a_safe_action_is_reissued_without_using_attempts(self, play, body):
        world = play(one(body, "retry: {attempts: 2}"), a=[LOST] * 5 + [BUSY])
        assert (world.status, tries(world)) == ("succeeded", 7)

    def test_a_read_that_is_lost_six_times_fails(self, play):
        world = play(one(READ), a=[LOST] * 9)
        assert (world.error, tries(world)) == (("a", "action.lost"), 6)

    @pytest.mark.parametrize(("outcome", "made"), [(LOST, 6), (TIMEOUT, 2), (DOUBT, 2)])
    def test_a_keyed_write_that_is_out_of_tries_is_held(self, play, outcome, made):
        world = play(one(KEYED, "retry: {attempts: 2}"), a=[outcome] * 9)
        assert (world.held, tries(world)) == (["a"], made)

    @pytest.mark.parametrize("outcome", [LOST, TIMEOUT, DOUBT])
    def test_an_unsafe_write_is_never_reissued(self, play, outcome):
        world = play(one(WRITE, "retry: {attempts: 9}"), a=[outcome]).advance("7d")
        assert (world.status, world.effects) == ("held", ["pay"])

    def test_try_again_later_does_not_settle_an_earlier_doubt(self, play):
        assert play(one(KEYED), a=[LOST, BUSY]).held == ["a"]

    def test_the_result_of_a_reissued_attempt_is_stale(self, play):
        world = play(one(KEYED), a=[LOST, HANG]).answer("a", {"id": "stale"}, number=1)
        assert world.answer("a").outputs == {"a": {"id": "pay"}}

    def test_a_result_during_the_pause_saves_the_reissue(self, play):
        text = one(KEYED, "retry: {attempts: 2, backoff: fixed, initial: 1m, max: 1m}")
        world = play(text, a=[TIMEOUT]).answer("a")
        assert (world.status, tries(world)) == ("succeeded", 1)


class TestReconcile:
    def test_an_effect_that_is_found_gives_the_value_and_can_be_undone(self, play):
        undo = "undo: [back: {shop.write: {what: 'undo {{ a.id }}'}}]"
        world = play(f"steps: [a: {{{WRITE}, {LOOKS}, {undo}}}, f: {{wf.fail: no.luck}}]", a=[DOUBT])
        assert world.effects == ["pay", "undo found"]

    def test_an_effect_that_is_absent_is_reissued_at_most_five_times(self, play):
        assert play(one(WRITE, LOOKS), a=[LOST], look=[ABSENT]).outputs == {"a": {"id": "pay"}}
        world = play(one(WRITE, LOOKS), a=[LOST] * 9, look=[ABSENT] * 9)
        assert (world.held, tries(world)) == (["a"], 6)
        assert "a.(reconcile)[5].look" in world.outcomes

    def test_it_waits_until_the_attempt_has_been_silent_for_a_lease(self, play):
        world = play(one(WRITE, LOOKS), a=[STILL_RUNNING]).advance("1h").answer("a", TIMEOUT)
        assert len(world.advance("14s").attempts) == 1
        assert world.advance("1s").outputs == {"a": {"id": "found"}}

    def test_it_also_waits_for_an_earlier_attempt_that_is_in_doubt(self, play):
        world = play(one(KEYED, LOOKS, "retry: {attempts: 2}"), a=[TIMEOUT, BUSY])
        assert world.advance("14s").status == "waiting"
        assert world.advance("1s").outputs == {"a": {"id": "found"}}

    def test_a_late_failure_is_retried_after_its_own_pause_and_not_the_reconciles(self, play):
        retry = "retry: {attempts: 2, honor_retry_after: true, max: 1h}"
        world = play(one(WRITE, LOOKS, retry), a=[TIMEOUT])
        world.answer("a", fails(retryable=True, retry_after_ms=60_000))
        assert (tries(world.advance("59s")), tries(world.advance("1s"))) == (1, 2)

    def test_a_result_that_comes_while_it_looks_settles_the_step(self, play):
        world = play(one(WRITE, LOOKS), a=[LOST], look=[HANG]).answer("a")
        assert world.answer("a.(reconcile).look", ABSENT).outputs == {"a": {"id": "pay"}}
        assert tries(world) == 1

    def test_when_it_fails_on_unknown_decides(self, play):
        assert play(one(WRITE, LOOKS), a=[LOST], look=[REFUSED]).held == ["a"]
        world = play(one(WRITE, LOOKS, "on_unknown: fail"), a=[LOST], look=[REFUSED])
        assert world.error == ("a", "action.unknown")

    def test_it_goes_on_under_cancellation_and_an_absent_effect_is_not_reissued(self, play):
        world = play(one(WRITE, LOOKS), a=[LOST], look=[HANG]).cancel()
        assert world.status == "running"
        assert (world.answer("a.(reconcile).look", ABSENT).status, tries(world)) == ("cancelled", 1)


class TestOnUnknown:
    def test_fail_gives_a_failure_that_can_be_caught(self, play):
        text = one(WRITE, "on_unknown: fail", "catch: [{code: action.unknown, value: {id: unsure}}]")
        assert play(text, a=[LOST]).outputs == {"a": {"id": "unsure"}}

    def test_retry_repeats_at_most_five_times(self, play):
        assert play(one(WRITE, "on_unknown: retry"), a=[LOST, WORKS]).effects == ["pay"] * 2
        world = play(one(WRITE, "on_unknown: retry"), a=[LOST] * 9)
        assert (world.error, tries(world)) == (("a", "action.unknown"), 6)

    def test_a_hold_comes_before_every_handler(self, play):
        assert play(one(WRITE, "catch: [{}]", "on_fail: continue"), a=[LOST]).status == "held"

    def test_other_branches_go_on_while_one_is_held(self, play):
        world = play("steps: [p: {wf.parallel: {x: [$a], y: [$b, $c]}}]", a=[LOST])
        assert (world.held, world.effects) == (["p.x.a"], ["a", "b", "c"])


class TestResolvingAnUnknownWrite:
    def test_a_value_makes_it_succeed_with_its_undo(self, play):
        world = play("steps: [$a, $b]", a=[LOST], b=[REFUSED]).resolve("a", "value", {"id": "told"})
        assert (world.outcomes["a"], world.effects) == ("succeeded", ["a", "undo a"])

    def test_fail_goes_on_to_the_handlers_and_is_not_parked_again(self, play):
        world = play("{recovery: hold, steps: [$a, $b]}", b=[LOST]).resolve("b", "fail")
        assert (world.error, world.effects) == (("b", "action.unknown"), ["a", "b", "undo a"])
        assert play(one(WRITE, "catch: [{}]"), a=[LOST]).resolve("a", "fail").outputs == {"a": None}

    def test_an_answer_to_an_earlier_hold_is_ignored(self, play):
        world = play(one(WRITE), a=[LOST, LOST]).resolve("a", "retry")
        assert (world.post(inputs.Resolved("a", 1, "retry")).held, tries(world)) == (["a"], 2)
        assert world.resolve("a", "retry").status == "succeeded"

    @pytest.mark.parametrize(
        ("outcome", "status"), [(WORKS, "succeeded"), (REFUSED, "failed"), (LOST, "held")]
    )
    def test_a_definite_result_settles_a_held_step(self, play, outcome, status):
        assert play(one(WRITE), a=[LOST]).answer("a", outcome).status == status

    def test_a_result_just_before_an_operators_retry_prevents_the_repeat(self, play):
        world = play(one(WRITE), a=[LOST])
        with world.stalled():
            world.answer("a").resolve("a", "retry")
        assert (world.status, world.effects) == ("succeeded", ["pay"])

    def test_so_does_one_between_the_retry_and_the_reissue(self, play):
        world = play(one(WRITE), a=[LOST])
        with world.stalled():
            world.resolve("a", "retry").answer("a").take_without_deciding()
        assert (world.status, world.effects) == ("succeeded", ["pay"])

    def test_a_result_after_a_value_changes_nothing(self, play):
        world = play("{steps: [$a, $b], outputs: {id: '{{ a.id }}'}}", a=[LOST], b=[QUEUED])
        assert world.resolve("a", "value", {"id": "told"}).answer("a").answer("b").outputs == {"id": "told"}

    def test_a_step_that_is_not_held_cannot_be_resolved(self, play):
        assert play(one(WRITE), a=[HANG]).resolve("a", "fail").status == "running"
