"""Moving runs of Serverless Workflows, whose plans are mostly steps that their authors did not write."""

import pytest

from tests.formats.serverless.support import plan_of, start
from tests.support.world import BUSY, DOUBT

FLOW = """
do:
  - prepare-order:
      set: {{n: 1}}
      output: {{as: '${{ . + {{m: 2}} }}'}}
      {then}
  - pause: {{wait: {span}}}
  - finish: {{set: '${{ {result} }}'}}
"""


def moved(stage, text, **request):
    verdict = stage.move(plan_of(text), **request)
    assert verdict.outcome == "moved", verdict
    return stage


@pytest.mark.parametrize("then", ["", "then: pause"], ids=["in order", "with jumps"])
def test_tasks_are_renamed_as_they_are_written_and_a_wait_is_retimed(then):
    stage = start(FLOW.format(then=then, span="P30D", result=".n")).advance("P1D")
    new = FLOW.format(then=then, span="P2D", result=".n + .m")
    new = new.replace("prepare-order", "take-order").replace("pause", "cool-off")
    assert stage.move(plan_of(new)).outcome == "refused"
    moved(stage, new, renames={"prepare-order": "take-order", "pause": "cool-off"})
    assert stage.advance("P1D").outputs == 3


def test_a_new_task_behind_the_run_is_refused_if_its_output_flows_on():
    stage = start("do: [pause: {wait: P1D}]", {"n": 1})
    verdict = stage.move(plan_of("do: [extra: {set: {n: 2}}, pause: {wait: P1D}]"))
    assert (verdict.outcome, verdict.step) == ("refused", "extra")


LISTEN = """
do:
  {before}
  - hear:
      listen: {{to: {{all: [{{with: {{type: one}}}}, {{with: {{type: {second}}}}}]}}}}
"""


def test_a_listen_keeps_what_it_has_heard_and_takes_its_new_filter():
    stage = start(LISTEN.format(before="", second="tow")).send("one", 1).send("two", 2)
    moved(stage, LISTEN.format(before="- nap: {wait: PT1S}", second="two"))
    assert stage.outputs == [1, 2]


def test_a_listen_that_has_heard_something_keeps_the_order_of_its_filters():
    stage = start(LISTEN.format(before="", second="two")).send("one", 1)
    swapped = LISTEN.replace("type: one", "type: two").format(before="", second="one")
    assert "another order" in stage.move(plan_of(swapped)).reason


@pytest.mark.parametrize("then", ["", "then: pause"], ids=["in order", "with jumps"])
def test_a_run_that_has_kept_no_context_cannot_begin_to_read_it(then):
    stage = start(FLOW.format(then=then, span="P1D", result=".n"))
    assert stage.move(plan_of(FLOW.format(then=then, span="P1D", result="$context"))).outcome == "refused"


def test_a_loop_goes_on_with_its_new_body():
    loop = "do: [each: {{for: {{in: '[1, 2, 3]'}}, do: [nap: {{wait: P1D}}, add: {{set: '${{ . + {} }}'}}]}}]"
    stage = start(loop.format("$item"), 0).advance("P1D")
    assert moved(stage, loop.format("$item * 10")).advance("P2D").outputs == 51


CALL = "do: [send: {{call: http, with: {{method: {}, endpoint: 'https://example.invalid/{}'}}, {}}}]"


def test_a_call_that_is_held_is_made_with_its_new_arguments():
    stage = start(CALL.format("post", "old", ""), scripts={"send": [DOUBT]})
    moved(stage, CALL.format("post", "new", "")).resolve("send", "retry")
    assert [each.arguments["request"]["uri"][-3:] for each in stage.attempts.values()] == ["old", "new"]


def test_a_try_between_two_attempts_makes_the_next_with_its_new_arguments():
    text = """
        do:
          - attempt:
              try: [send: {{call: http, with: {{method: get, endpoint: 'https://example.invalid/{}'}}}}]
              catch: {{retry: {{delay: {}, limit: {{attempt: {{count: 3}}}}}}}}
    """
    stage = start(text.format("old", "PT1H"), scripts={"send": [BUSY]})
    moved(stage, text.format("new", "PT1H")).advance("PT1H")
    assert [each.arguments["request"]["uri"][-3:] for each in stage.attempts.values()] == ["old", "new"]


@pytest.mark.parametrize("before", ["", "input: {from: '{id: \"old\"}'}"], ids=["added", "changed"])
def test_the_input_of_a_held_task_is_computed_anew(before):
    stage = start(CALL.format("post", "{id}", before), {"id": "old"}, scripts={"send": [DOUBT]})
    new = CALL.format("post", "{id}", "input: {from: '{id: \"new\"}'}, output: {as: '$input.id'}")
    moved(stage, new)
    moved(stage, new.replace("$input.id", "$input.id | .")).resolve("send", "retry")
    assert [each.arguments["request"]["uri"][-3:] for each in stage.attempts.values()] == ["old", "new"]
    assert stage.outputs == "new"
