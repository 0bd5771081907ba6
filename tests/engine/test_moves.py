"""Moving a run to another plan: what is accepted, what it then does, and why a move is refused."""

import pytest

from tests.engine.retried import Retry, first, plan
from tests.engine.test_agent import WITH_LLM, calls, says
from tests.support.world import (
    BUSY,
    DOUBT,
    HANG,
    LEASE_MS,
    LOST,
    QUEUED,
    REFUSED,
    TIMEOUT,
    World,
    compile_plan,
)
from workfile_celery.engine import inputs
from workfile_celery.errors import WorkfileError

WAIT = "w: {wf.wait: {for: 30d}}"
GO = "w: {wf.wait_for: {event.received: {name: go}}}"


def steps(*written, more=""):
    return more + "\nsteps:\n" + "".join(f"  - {step}\n" for step in written)


def moved(world, text, files=None, **request):
    verdict = world.move(plan(text, files), **request)
    assert verdict.outcome == "moved", verdict
    world.audit()
    return verdict


def refused(world, text, files=None, **request):
    before = len(world.main.turns)
    verdict = world.move(plan(text, files), **request)
    assert verdict.outcome == "refused", verdict
    assert len(world.main.turns) == before
    return verdict.step, verdict.reason


def outputs(world):
    world.advance("P60D").audit()
    return world.outputs


def test_a_fix_beyond_a_wait_takes_effect_and_the_wait_keeps_its_start():
    world = first(steps("$a", WAIT, "%bug")).advance("P20D")
    moved(world, steps("$a", WAIT, "%fixed"), by="ada", version=2)
    assert world.advance("P9D").effects == ["a"]
    assert world.advance("P1D").effects == ["a", "fixed"]
    (move,) = (turn.input for turn in world.main.turns if isinstance(turn.input, inputs.Moved))
    assert (move.by, move.version, move.scopes, move.steps) == ("ada", 2, (), ())


@pytest.mark.parametrize(("span", "days_left"), [("25d", 5), ("45d", 25), ("1d", 0)])
def test_a_timer_takes_its_new_duration_from_its_old_start(span, days_left):
    world = first(steps(WAIT, "%b")).advance("P20D")
    verdict = moved(world, steps(WAIT.replace("30d", span), "%b"))
    assert max(0, world.next_due_ms() - world.now_ms) == days_left * 86_400_000
    assert verdict.notes == (() if days_left else ("w has a new time that is already up.",))
    assert len(world.timers) == 1


def test_moving_back_restores_the_timer_and_the_names():
    old = steps("$a", WAIT, more="outputs: {id: '{{ a.id }}'}")
    world = first(old).advance("P1D")
    due_ms = world.next_due_ms()
    moved(world, steps("%new", "$b", "v: {wf.wait: {for: 3d}}"), renames={"a": "b", "w": "v"})
    moved(world, old, renames={"b": "a", "v": "w"})
    assert world.next_due_ms() == due_ms
    assert (outputs(world), world.effects) == ({"id": "a"}, ["a"])


def test_deadlines_and_the_pause_of_a_repeat_are_retimed():
    loop = "r: {{wf.repeat: [%a], max: 2, every: {}, timeout: {}}}"
    world = first(steps(loop.format("1h", "2h"))).advance("PT30M")
    moved(world, steps(loop.format("3h", "4h")))
    assert world.advance("PT149M").effects == ["a"]
    assert world.advance("PT1M").status == "succeeded"


@pytest.mark.parametrize(
    ("new", "step", "words"),
    [
        (steps("%b", WAIT), "a", "give --rename"),
        (steps(WAIT, "%a"), "a", "run it again"),
        (steps("%a", "%z", WAIT), "z", "yet to run"),
        (steps("a: 1", WAIT), "a", "another kind"),
        (steps("%a", GO), "w", "another kind"),
        (steps("%a", "%n", WAIT, "u: '{{ n.id }}'"), "n", "needs its value"),
        (steps("%a", "%n", WAIT, more="outputs: {n: '{{ n }}'}"), "n", "needs its value"),
        (steps("a: {shop.add: {n: 1}}", WAIT, "u: '{{ a + 1 }}'"), "a", "a must be an int, not a map"),
        (steps("%a", WAIT, more="inputs: {n: {type: int, required: true}}"), "(inputs)", "-i n=VALUE"),
    ],
)
def test_a_refusal_names_the_step_and_the_reason(new, step, words):
    at, reason = refused(first(steps("%a", WAIT, "%z")), new)
    assert at == step
    assert words in reason


def test_a_new_step_behind_the_run_is_not_run_and_a_skipped_one_may_go():
    world = first(steps("s: {shop.write: {what: s}, when: 'false'}", "%a", WAIT))
    verdict = moved(world, steps("%n", "%a", WAIT, "%z"))
    assert verdict.notes == ("n is behind the run, and will not run.",)
    assert (outputs(world), world.effects) == ({}, ["a", "z"])


def test_a_write_in_a_finished_branch_is_not_made_again_further_on():
    choice = "c: {{wf.choose: [{{when: 'true', steps: [{}]}}]}}"
    world = first(steps(choice.format("%a"), WAIT))
    assert refused(world, steps(choice.format("x: 1"), WAIT, "%a"))[0] == "c.a"


def test_a_skipped_step_cannot_lose_its_guard_if_its_value_is_read():
    world = first(steps("a: {shop.add: {n: 1}, when: 'false'}", WAIT))
    assert "no value" in refused(world, steps("a: {shop.add: {n: 1}}", WAIT, "u: '{{ a + 1 }}'"))[1]
    moved(world, steps("a: {shop.add: {n: 1}}", WAIT))


@pytest.mark.parametrize(
    ("was", "now", "read", "result"),
    [
        ("{n: 1}", "{n: 2, more: x}", "v.n + 1", 2),
        ("{n: 1}", "{n: 2, more: x}", "upper(v.more)", None),
        ("{n: one}", "{n: 1}", "v.n + 1", None),
        ("1.5", "2", "range(v)", None),
        ("[{n: 1}]", "[{n: 2}, {n: 3}]", "sum(v.map(i, i.n))", 1),
        ("[{n: 1}]", "[{m: 2}]", "sum(v.map(i, i.m))", None),
        ("soon", "'{{ run.started_at }}'", "v + 1h", None),
    ],
)
def test_a_computed_value_stays_if_it_has_the_type_that_is_now_read(was, now, read, result):
    world = first(steps(f"v: {{wf.value: {was}}}", WAIT))
    new = steps(f"v: {{wf.value: {now}}}", WAIT, more=f"outputs: {{r: '{{{{ {read} }}}}'}}")
    if result is None:
        assert refused(world, new)[0] == "v"
    else:
        moved(world, new)
        assert outputs(world) == {"r": result}


def test_a_value_is_checked_through_the_steps_that_pass_it_on():
    world = first(steps("v: {x: 1}", "copy: '{{ v }}'", WAIT))
    assert (
        refused(world, steps("v: {x: 1, y: 2}", "copy: '{{ v }}'", WAIT, "u: '{{ copy.y + 1 }}'"))[0] == "v"
    )


def test_a_condition_is_not_asked_again_unless_it_rules_out_a_null():
    choice = (
        "c: {{wf.choose: [{{when: '{}', steps: [" + WAIT.replace("{", "{{").replace("}", "}}") + ", {}]}}]}}"
    )
    declared = "inputs: {n: {type: int, default: 200}, maybe: int}"
    world = first(steps(choice.format("inputs.n > 100", "%a"), more=declared))
    narrowing = choice.format("inputs.maybe != null", "u: '{{ inputs.maybe + 1 }}'")
    assert "rules out a null" in refused(world, steps(narrowing, more=declared))[1]
    moved(world, steps(choice.format("inputs.n > 500", "%b"), more=declared))
    assert (outputs(world), world.effects) == ({}, ["b"])


def test_a_run_stays_in_its_arm_when_another_is_put_before_it():
    arm = f"{{when: 'true', steps: [{WAIT}, %a]}}"
    world = first(steps(f"c: {{wf.choose: [{arm}]}}"))
    moved(world, steps(f"c: {{wf.choose: [{{when: '1 < 2', steps: [{WAIT}, %other]}}, {arm}]}}"))
    assert (outputs(world), world.effects) == ({}, ["a"])


def test_new_inputs_take_their_defaults_or_what_is_given():
    world = first(steps(WAIT, more="inputs: {a: int, gone: int}"), {"a": 1, "gone": 2})
    declared = "inputs: {a: int, b: {type: int, default: 2}, c: {type: string, required: true}, d: int}"
    new = steps(WAIT, more=declared + "\noutputs: {all: '{{ inputs }}'}")
    assert "already has the input a" in refused(world, new, input_texts={"a": "5", "c": "007"})[1]
    with pytest.raises(WorkfileError, match="no input e"):
        world.move(plan(new), inputs={"e": 1})
    moved(world, new, input_texts={"c": "007"}, defaults={"a": 9, "d": 4, "unknown": 1})
    assert outputs(world) == {"all": {"a": 1, "b": 2, "c": "007", "d": 4}}


def test_an_input_that_one_move_drops_comes_back_with_the_next():
    old = steps(WAIT, more="inputs: {n: {type: int, default: 1}}\noutputs: {n: '{{ inputs.n }}'}")
    world = first(old, {"n": 5})
    assert moved(world, steps(WAIT)).notes == ("The input n is not in the new version.",)
    moved(world, old)
    assert outputs(world) == {"n": 5}


def test_a_rename_to_a_step_that_is_not_there_is_a_mistake():
    with pytest.raises(WorkfileError, match="no step chrage"):
        first(steps("%a", WAIT)).move(plan(steps("%charge", WAIT)), renames={"a": "chrage"})


def test_a_rename_reaches_into_finished_iterations_and_the_one_under_way():
    loop = (
        "each: {{wf.for_each: [1, 2, 3], as: {0}, steps: [{1}: {{shop.add: {{n: '{{{{ {0} }}}}'}}}}, {2}]}}"
    )
    world = first(steps(loop.format("i", "a", WAIT))).advance("P31D")
    read = "outputs: {all: '{{ each.iterations.map(x, x.b * x.item) }}'}"
    moved(world, steps(loop.format("item", "b", WAIT), more=read), renames={"each.a": "each.b"})
    assert outputs(world) == {"all": [2, 6, 12]}
    assert len(world.attempts) == 3


def test_a_branch_can_be_renamed_or_added_while_the_others_run():
    world = first(steps(f"p: {{wf.parallel: {{left: [%l], right: [{WAIT}, %r]}}}}"))
    new = f"p: {{wf.parallel: {{added: [%n], west: [%l], right: [{WAIT}, %r]}}}}"
    moved(world, steps(new, more="outputs: {l: '{{ p.west.l.id }}'}"), renames={"left": "west"})
    assert (outputs(world), world.effects) == ({"l": "l"}, ["l", "n", "r"])


def test_a_wait_takes_its_new_match_and_finds_an_event_that_came_before_the_move():
    wait = "w: {{wf.wait_for: {{event.received: {{name: go}}}}, match: {{{}}}, timeout: {}}}"
    read = "outputs: {got: '{{ w.event }}'}"
    world = first(steps(wait.format("id: 1", "1d"), more=read)).emit("go", {"order": 1})
    moved(world, steps(wait.format("id: 1", "2d"), more=read))
    assert world.advance("PT47H").status == "waiting"
    moved(world, steps(wait.format("order: 1", "2d"), more=read))
    assert world.outputs == {"got": {"order": 1}}


def test_an_event_that_the_old_schema_turned_down_is_offered_again():
    schema = "schemas: {{E: {{properties: {{n: {{type: {}}}}}}}}}"
    wait = "w: {wf.wait_for: {event.received: {name: go, schema: E}}}"
    world = first(steps(wait, more=schema.format("integer"))).emit("go", {"n": "7"})
    assert world.status == "waiting"
    moved(world, steps(wait, more=schema.format("string")))
    assert world.status == "succeeded"


STATES = """
initial: {0}
states:
  {0}:
    steps: [%a]
    after: {{for: {1}, goto: late}}
    {2}
  late: {{final: true, steps: [%late]}}
"""


def test_a_renamed_state_keeps_its_timer_and_gains_a_way_out():
    world = first(STATES.format("open", "2d", "")).advance("P1D")
    on = "on: {paid: {event.received: {name: paid}, goto: done}}\n  done: {final: true}"
    moved(world, STATES.format("unpaid", "3d", on), renames={"open": "unpaid"})
    assert world.advance("PT47H").emit("paid").status == "succeeded"
    assert world.effects == ["a"]


def test_what_a_state_was_given_follows_renames_and_is_not_lost_without_one():
    text = """
        initial: first
        states:
          first: {next: [{goto: second, into: {NAME: 7}}]}
          second: {accepts: {NAME: int}, steps: [w: {wf.wait: {for: 1d}}], final: true}
        outputs: {r: "{{ NAME }}"}
    """
    world = first(text.replace("NAME", "a"))
    assert "give --rename" in refused(world, text.replace("NAME", "b"))[1]
    moved(world, text.replace("NAME", "b"), renames={"a": "b"})
    moved(world, text.replace("NAME", "c"), renames={"b": "c"})
    moved(world, text.replace("NAME", "c").replace("1d", "2d"))
    assert outputs(world) == {"r": 7}


def charge(amount, key="k", more=""):
    return steps(
        f"c: {{shop.charge: {{amount: {amount}}}, idempotency_key: \"'{key}'\", {more}}}",
        more="recovery: hold",
    )


def sent(world):
    return [
        (each.arguments["amount"], each.arguments["request_id"])
        for each in world.attempts.values()
        if each.claimed
    ]


def test_a_held_step_is_retried_with_its_new_arguments_and_key():
    world = first(charge(1), c=[REFUSED])
    moved(world, charge(2, "other"))
    assert world.held == ["c"]
    assert sent(world.resolve("c", "retry")) == [(1, "k"), (2, "other")]


def test_a_step_between_retries_takes_the_new_arguments_and_the_new_pause():
    retry = "retry: {{attempts: 2, backoff: fixed, initial: {0}, max: {0}}}"
    world = first(charge(1, more=retry.format("1h")), c=[BUSY]).advance("PT1M")
    moved(world, charge(2, more=retry.format("5m")))
    assert sent(world.advance("PT3M")) == [(1, "k")]
    assert sent(world.advance("PT1M")) == [(1, "k"), (2, "k")]


def test_the_pause_before_a_write_in_doubt_is_repeated_takes_the_new_duration():
    retry = "retry: {{attempts: 2, backoff: fixed, initial: {0}, max: {0}}}"
    world = first(charge(1, more=retry.format("1h")), c=[DOUBT]).advance("PT1M")
    moved(world, charge(2, more=retry.format("5m")))
    assert sent(world.advance("PT3M")) == [(1, "k")]
    assert sent(world.advance("PT1M")) == [(1, "k"), (1, "k")]


def test_a_pause_that_now_leads_to_a_reconcile_lasts_until_the_write_is_quiet():
    more = "reconcile: {steps: [l: {shop.lookup: {what: x}}], done: l.present}, "
    more += "retry: {attempts: 2, backoff: fixed, initial: 1ms, max: 1ms}"
    world = first(charge(1, more=more), c=[TIMEOUT])
    moved(world, charge(1, more=more.replace("attempts: 2", "attempts: 1")))
    assert world.next_due_ms() - world.now_ms == LEASE_MS


def test_a_skipped_step_that_is_put_ahead_is_not_said_to_have_run():
    skipped = "a: {shop.write: {what: a}, when: 'false'}"
    world = first(steps(skipped, WAIT))
    assert refused(world, steps(WAIT, skipped))[1].startswith("It was skipped")


def test_an_attempt_that_no_worker_has_claimed_is_made_anew():
    world = first(charge(1), c=[QUEUED])
    moved(world, charge(2))
    assert (sent(world), world.status) == ([(2, "k")], "succeeded")


def test_a_write_in_doubt_is_repeated_as_it_was_and_keeps_its_key_for_an_operator():
    world = first(charge(1), c=[HANG, DOUBT])
    moved(world, charge(2, "other").replace("- c:", "- renamed:"), renames={"c": "renamed"})
    assert world.answer("c", LOST).held == ["c"]
    assert sent(world.resolve("c", "retry")) == [(1, "k"), (1, "k"), (2, "k")]


def test_a_write_in_flight_cannot_become_another_or_be_looked_for_under_new_arguments():
    write = "a: {{shop.write: {{what: {0}}}, "
    write += "reconcile: {{steps: [l: {{shop.lookup: {{what: {0}}}}}], done: l.present}}}}"
    world = first(steps(write.format("x")), a=[HANG])
    assert "`reconcile`" in refused(world, steps(write.format("y")))[1]
    assert "another action" in refused(world, charge(1).replace("- c:", "- a:"))[1]


def test_undos_that_have_yet_to_run_are_the_new_versions():
    inner = "c: {{wf.for_each: [1, 2], as: i, steps: [{}]}}"
    world = first(steps("$a", inner.format("%b"), "$gone", WAIT))
    undone = "{0}: {{shop.write: {{what: x}}, "
    undone += "undo: [u: {{shop.write: {{what: 'new undo {{{{ {0}.id }}}}{1}'}}}}]}}"
    new = steps(undone.format("first", ""), inner.format(undone.format("b", " {{ i }}")), "%gone", WAIT)
    moved(world, new, renames={"a": "first"})
    assert world.effects == ["a", "b", "b", "gone"]
    world.cancel().audit()
    assert world.effects[4:] == ["new undo b 2", "new undo b 1", "new undo a"]


def test_a_run_with_too_much_to_change_in_one_script_is_refused():
    loop = "e: {{wf.for_each: range(501), as: i, concurrency: 501, steps: [w: {{wf.wait: {{for: {}}}}}]}}"
    world = World(plan(steps(loop.format("1d"))))
    world.is_suspicious = False
    assert "one move" in refused(world.start(), steps(loop.format("2d")))[1]
    assert world.move(plan(steps(loop.format("1d"), "%z"))).outcome == "moved"


def test_an_undo_that_a_finished_iteration_has_gained_follows_a_later_rename():
    loop = "{}: {{wf.for_each: [1], as: i, steps: [{}]}}"
    world = first(steps(loop.format("each", "%a"), WAIT))
    moved(world, steps(loop.format("every", "$a"), WAIT), renames={"each": "every"})
    moved(world, steps(loop.format("each", "$a"), WAIT), renames={"every": "each"})
    assert world.cancel().effects == ["a", "undo a"]


def child(result):
    return {"child.yaml": steps(WAIT, more=f"outputs: {{{result}}}")}


def test_a_child_stays_on_its_plan_and_must_still_give_what_its_caller_reads():
    caller = steps("c: {wf.call: ./child.yaml}", more="outputs: {r: '{{ c.n }}'}")
    world = first(caller, files=child("n: 1"))
    assert "on its way" in refused(world, caller.replace("c.n", "c.m"), child("m: 2"))[1]
    (id,) = (run for run in world.runs if run != "main")
    assert refused(world, caller.replace("c.n", "c.m"), child("m: 2"), run=id)[0] == "(outputs)"
    moved(world, caller, child("n: 2, m: 3"))
    moved(world, caller, child("n: 2, m: 3"), run=id)
    assert outputs(world) == {"r": 2}


def test_a_version_without_secrets_does_not_take_a_run_that_has_some():
    declared = "inputs: {{pin: {{type: string, required: true, sensitive: {}}}}}"
    world = first(steps(WAIT, more=declared.format("true")), {"pin": "1234"})
    assert "sensitive" in refused(world, steps(WAIT, more=declared.format("false")))[1]


def test_a_payload_must_fit_only_where_it_is_read():
    head = "schemas: {{E: {{properties: {{n: {{type: integer}}, m: {{type: integer}}}}, required: [{}]}}}}\n"
    head += "on: {{event.received: {{name: e, schema: E}}}}\noutputs: {{r: '{{{{ event.{} + 1 }}}}'}}"
    world = World(plan(steps(WAIT, more=head.format("n", "n")))).start(None, "event", {"n": 1})
    assert refused(world, steps(WAIT, more=head.format("n, m", "m"))) == (
        "(trigger)",
        "Its recorded value does not fit the new version: event.m is required.",
    )
    moved(world, steps(WAIT, more=head.format("n, m", "n")))
    assert outputs(world) == {"r": 2}


def test_a_conversation_goes_on_under_a_new_name_unless_its_tools_change():
    agent = "{0}: {{wf.agent: Go, tools: [{1}], max_turns: 3, output: {{n: int}}}}"

    def compiled(name, tools):
        return compile_plan(steps(agent.format(name, tools)), catalog=WITH_LLM)

    script = {"(turn)[0]": [calls("shop.write", what="x")], "(turn)[1]": [HANG]}
    world = World(compiled("a", "shop.write"), script).start()
    assert "conversation" in world.move(compiled("a", "shop.add")).reason
    assert world.move(compiled("b", "shop.write"), renames={"a": "b"}).outcome == "moved"
    world.answer("a.(turn)[1]", says('{"n": 1}')).audit()
    assert (world.status, world.effects) == ("succeeded", ["x"])


def test_a_retry_of_a_moved_run_knows_its_writes_and_waits_by_their_new_names():
    loop = "{}: {{wf.for_each: [1, 2], as: i, steps: [{}: {{shop.write: {{what: x}}}}]}}"
    world = first(steps(loop.format("each", "a"), WAIT, "%z"), z=[REFUSED])
    new = steps(loop.format("every", "b"), "v: {wf.wait: {for: 2d}}", "%z")
    moved(world, new, renames={"each": "every", "a": "b", "w": "v"})
    assert world.advance("P2D").error[0] == "z"
    retry = Retry(world, against=plan(new))
    assert (retry.repeats, retry.attempted, retry.status) == ({}, ["z"], "succeeded")


def test_a_retry_is_not_moved_past_what_protects_an_earlier_write():
    before = first(steps(GO, "%a", "%z"), z=[REFUSED]).emit("go")
    retry = Retry(before, against=plan(steps("v: {wf.wait: {for: 1d}}", "%a", "%z")))
    verdict = retry.move(plan(steps("v: {wf.wait: {for: 1d}}", "%b", "%z")), retry.id, renames={"a": "b"})
    assert (verdict.outcome, verdict.step) == ("refused", "a")
