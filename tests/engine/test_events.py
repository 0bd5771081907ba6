"""`wf.wait_for`, and states."""

import pytest

from tests.support.world import HANG, REFUSED
from workfile_celery.engine.inputs import EventReceived

SCHEMA = "schemas: {Ping: {type: object, required: [n], properties: {n: {type: integer}}}}\n"
PING = "{event.received: {name: ping}}"


def waiting(keys="", before=""):
    return f"steps: [{before} w: {{wf.wait_for: {PING}, {keys}}}]\noutputs: {{w: '{{{{ w }}}}'}}"


class TestWaitFor:
    def test_it_takes_the_event_that_matches(self, play):
        world = play(waiting("match: {to.id: 1}, timeout: 1h"))
        world.emit("pong", {"to": {"id": 1}}).emit("ping", {"to": {"id": True}}).emit("ping", {"to": 1})
        assert world.status == "waiting"
        event = {"to": {"id": 1.0}}
        assert world.emit("ping", event).outputs["w"] == {"status": "received", "event": event}

    def test_the_timeout_counts_from_the_end_of_its_steps_and_is_no_failure(self, play):
        world = play(waiting("timeout: 5s, steps: [$a]"), a=[HANG]).advance("1m").answer("w.a")
        assert world.advance("4s").status == "waiting"
        assert world.advance("1s").outputs["w"] == {"status": "timed_out", "event": None, "a": {"id": "a"}}

    def test_a_reply_that_comes_while_its_steps_run_is_not_missed(self, play):
        world = play(waiting("lookback: 0s, steps: [$a]"), a=[HANG]).advance("1s").emit("ping", 1)
        assert world.advance("1m").answer("w.a").outputs["w"]["event"] == 1

    @pytest.mark.parametrize(
        ("keys", "event"), [("", "early"), ("lookback: 10s", "late"), ("lookback: 1s", None)]
    )
    def test_lookback_says_how_far_back_it_sees(self, play, keys, event):
        world = play(waiting("timeout: 0s, " + keys, "nap: {wf.wait: {for: 1m}},"))
        world.emit("ping", "early").advance("55s").emit("ping", "late").advance("5s")
        assert world.outputs["w"]["event"] == event

    def test_a_run_takes_each_event_once_oldest_first_even_if_one_is_delivered_twice(self, play):
        text = f"steps: [r: {{wf.repeat: [$a, w: {{wf.wait_for: {PING}}}], max: 3}}]\n"
        world = play(text + "outputs: {got: '{{ r.iterations.map(i, i.w.event) }}'}", a=[HANG])
        world.emit("ping", 1).emit("ping", 2).answer("r[0].a")
        for turn in list(world.main.turns):
            if isinstance(turn.input, EventReceived):
                world.post(turn.input)
        assert world.emit("ping", 3).outputs == {"got": [1, 2, 3]}

    def test_an_event_accepted_before_the_deadline_wins_however_late_it_is_decided(self, play):
        world = play(waiting("timeout: 5s"))
        with world.stalled():
            world.advance("4999ms").emit("ping", 1).advance("1h")
        assert world.outputs["w"]["status"] == "received"

    def test_an_event_after_the_deadline_loses(self, play):
        world = play(waiting("timeout: 5s"))
        with world.stalled():
            world.advance("5s").emit("ping", 1)
        assert world.outputs["w"]["status"] == "timed_out"

    def test_a_payload_outside_the_schema_is_passed_over_without_moving_the_deadline(self, play):
        text = SCHEMA + waiting("timeout: 5s").replace("name: ping", "name: ping, schema: Ping")
        assert play(text).advance("4s").emit("ping", {"n": "x"}).advance("1s").outputs["w"]["event"] is None
        assert play(text).emit("ping", {"n": "x"}).emit("ping", {"n": 1}).outputs["w"]["event"] == {"n": 1}

    def test_an_event_that_reaches_a_cancelled_wait_is_left_for_the_next(self, play):
        race = f"p: {{wf.parallel: {{x: [$a], y: [lost: {{wf.wait_for: {PING}}}]}}, mode: race}},"
        world = play(waiting(before=race), a=[HANG])
        with world.stalled():
            world.answer("p.x.a").emit("ping", 1)
        assert (world.outcomes["p.y.lost"], world.outputs["w"]["event"]) == ("cancelled", 1)

    def test_a_failure_of_its_steps_fails_it_without_waiting(self, play):
        assert play(waiting("steps: [$a]"), a=[REFUSED]).error == ("w.a", "shop.refused")
        assert play(waiting("steps: [$a], on_fail: continue"), a=[REFUSED]).outputs == {"w": None}


INVOICE = """
    initial: awaiting
    states:
      awaiting:
        accepts: {n: {type: int, default: 0}, note: string}
        steps: [remind: {shop.write: {what: "{{ current.state }} {{ current.index }} {{ n }}"}}]
        next: [{when: n >= 2, goto: lapsed}, {when: n >= 2, goto: paid, into: {amount: -1}}]
        on:
          payment:
            event.received: {name: paid}
            when: payment.amount != 0
            goto: paid
            into: {amount: "{{ payment.amount }}"}
        after: {for: 1d, goto: awaiting, into: {n: "{{ n + 1 }}"}}
      paid: {final: true, accepts: {amount: {type: int, required: true}, note: string}, steps: [$thank]}
      lapsed: {final: true}
    outputs: {state: "{{ current.state }}", amount: "{{ amount }}", note: "{{ note }}"}"""


class TestStates:
    def test_each_entry_is_a_fresh_scope_and_the_first_true_rule_wins(self, play):
        world = play(INVOICE).advance("2d")
        assert world.effects == ["awaiting 0 0", "awaiting 1 1", "awaiting 2 2"]
        assert world.outputs == {"state": "lapsed", "amount": None, "note": None}
        assert "awaiting[2].remind" in world.outcomes

    def test_an_event_leads_to_its_state_whose_steps_run(self, play):
        world = play(INVOICE).advance("1h").emit("paid", {"amount": 5})
        assert (world.outputs, world.effects[-1]) == ({"state": "paid", "amount": 5, "note": None}, "thank")

    def test_an_event_never_interrupts_steps_and_then_beats_next(self, play):
        world = (
            play(INVOICE, scripts={"awaiting[2].remind": [HANG]}).advance("2d").emit("paid", {"amount": 5})
        )
        assert world.status == "running"
        assert world.answer("awaiting[2].remind").outputs["amount"] == 5

    def test_after_counts_from_the_end_of_the_steps_and_a_declined_event_does_not_move_it(self, play):
        world = play(INVOICE, remind=[HANG]).advance("1d").answer("awaiting[0].remind")
        assert len(world.advance("23h").emit("paid", {"amount": 0}).effects) == 1
        assert len(world.advance("1h").effects) == 2

    def test_no_event_falls_between_two_entries(self, play):
        world = play(INVOICE)
        with world.stalled():
            world.advance("1d").emit("paid", {"amount": 5})
        assert (world.outputs["amount"], world.effects) == (5, ["awaiting 0 0", "awaiting 1 1", "thank"])

    def test_into_must_satisfy_the_targets_accepts(self, play):
        assert play(INVOICE).emit("paid", {"amount": "five"}).error == ("awaiting[0]", "flow.expression")

    def test_the_oldest_event_picks_among_subscriptions(self, play):
        text = """
            initial: s
            states:
              s:
                steps: [$a]
                on:
                  first: {event.received: {name: ping}, goto: pinged}
                  second: {event.received: {name: pong}, goto: ponged}
              pinged: {final: true}
              ponged: {final: true}
            outputs: {state: "{{ current.state }}"}"""
        assert play(text, a=[HANG]).emit("pong").emit("ping").answer("s[0].a").outputs == {"state": "ponged"}

    TWO = """
        initial: s
        states:
          s: {steps: [$a], after: {for: 1s, goto: t}}
          t: {steps: [$b], after: {for: 1s, goto: u}, on: {e: {event.received: {name: ping}, goto: u}}}
          u: {final: true, steps: [$c]}"""

    def test_a_failure_undoes_earlier_states(self, play):
        world = play(self.TWO, c=[REFUSED]).advance("2s")
        assert (world.error, world.effects) == (("u[0].c", "shop.refused"), ["a", "b", "undo b", "undo a"])

    @pytest.mark.parametrize(("span", "undone"), [("0s", "undo a"), ("1s", "undo b")])
    def test_a_waiting_state_can_be_cancelled(self, play, span, undone):
        world = play(self.TWO, back=[HANG]).advance(span).cancel().emit("ping").advance("1h")
        assert world.effects[-1] == undone
        [undo] = world.main.state.working
        assert (world.answer(undo).status, "c" in world.effects) == ("cancelled", False)

    def test_a_parked_step_goes_on_in_its_state(self, play):
        world = play(self.TWO + "\n        recovery: hold", b=[REFUSED]).advance("1s").emit("ping")
        assert (world.resolve("t[0].b", "retry").status, world.effects) == ("succeeded", ["a", "b", "c"])
