"""Every kind of expectation can fail, and every fault in a test file is named."""

import pytest

FLOW = """
inputs: {pin: {type: string, sensitive: true}}
steps:
  - each:
      wf.for_each: [a, b]
      as: sku
      steps: [{price: {shop.price: {sku: "{{ sku }}"}}}]
  - pause: {wf.wait: {for: 2h}}
  - never: {shop.pay: null, when: "false"}
outputs: {n: "{{ each.count }}", text: hello, pin: "{{ inputs.pin }}"}
"""
MOCKS = "inputs: {pin: s3cret}, mocks: {price: {returns: 5}}"


def test_expectations_that_hold_pass(project):
    expect = """{
        status: succeeded, outputs: {n: 2.0, text: {$matches: ^hel}, pin: s3cret}, elapsed: 120m,
        steps: {price: {outcome: succeeded, value: 5}, "each[1].price": succeeded,
                "each[2].price": not_reached},
        calls: {shop.price: [{sku: a}, {}], never: 0}}"""
    assert project.faults(FLOW, f"{MOCKS}, expect: {expect}") == []


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ("status: held", "The status is succeeded, not held."),
        ("error: {code: x}", "The status is succeeded, not failed."),
        ("outputs: {n: 3, text: hello, pin: s3cret}", "outputs.n is 2, not 3."),
        ("outputs: {n: '2', text: hello, pin: {$withheld: true}}", 'outputs.n is 2, not "2".'),
        ("outputs: {n: 2, text: hello}", 'outputs also has {"pin": {"$withheld": true}}.'),
        ("outputs: {n: 2, text: hello, pin: other}", "outputs.pin is sensitive, not what was expected."),
        (
            "outputs: {n: 2, text: {$matches: x}, pin: s3cret}",
            'outputs.text is "hello", which does not match.',
        ),
        (
            "outputs: {n: {$withheld: true}, text: hello, pin: s3cret}",
            "outputs.n is 2, which is not sensitive.",
        ),
        ("elapsed: 1h", "The time elapsed is 2h."),
        ("steps: {never: succeeded}", "The outcome of `never` is skipped, not succeeded."),
        ("steps: {price: not_reached}", "The outcome of `each[0].price` is succeeded, not not_reached."),
        ("steps: {'each[2].price': succeeded}", "The run did not reach `each[2].price`."),
        ("steps: {'each[0].price': {value: 6}}", "each[0].price is 5, not 6."),
        ("calls: {never: 1}", "`never` was called 0 times, not 1."),
        ("calls: {price: [{sku: a}]}", '`price` was called 2 times, not 1: [{"sku": "a"}, {"sku": "b"}]'),
        ("calls: {price: [{sku: a}, {sku: a}]}", 'calls.price[1].sku is "b", not "a".'),
        ("calls: {price: [{}, {skew: null}]}", 'calls.price[1] has no `skew`: it is {"sku": "b"}.'),
    ],
)
def test_an_expectation_that_does_not_hold_says_what_was_found(project, expect, message):
    assert project.faults(FLOW, f"{MOCKS}, expect: {{{expect}}}") == [("test.expectation", message)]


@pytest.mark.parametrize(
    ("case", "code", "part"),
    [
        ("", "test.mock", "no mock for `each[0].price`, which calls shop.price"),
        (
            "mocks: {price: {fails: shop.no}}",
            "test.expectation",
            "failed, not succeeded. each[0].price: shop.no",
        ),
        ("inputs: {pin: 5}", "test.expectation", "rejected, not succeeded"),
        (
            f"{MOCKS}, timeline: [{{at: 1h, expect: {{status: held}}}}]",
            "test.expectation",
            "waiting, not held",
        ),
        (f"{MOCKS}, timeline: [{{at: 1h, resolve: never, fail: true}}]", "test.timeline", "not held"),
        (f"{MOCKS}, timeline: [{{at: 3h, cancel: true}}]", "test.timeline", "it has succeeded by then"),
        ("mocks: {prise: {returns: 1}}", "document.reference", "no step or action `prise`"),
        ("mocks: {price: {returns: five}}", "document.type", "must be an int"),
        ("mocks: {never: {returns: {}}}", "document.type", "result.id is required"),
        ("mocks: {each: {returns: 1}}", "document.structure", "neither an action nor a call"),
        ("mocks: {price: 5}", "document.structure", "exactly one of: returns"),
        ("mocks: {price: {returns: 1, fails: x}}", "document.structure", "exactly one of"),
        ("mocks: {price: {returns: 1, retryable: true}}", "document.structure", "`retryable` is not a key"),
        ("mocks: {price: []}", "document.structure", "at least one answer"),
        (
            "mocks: {price: {unknown: maybe}}",
            "document.structure",
            "`lost`, `timeout`, `reported`, `error`, `restored` or `abandoned`",
        ),
        ("expects: {}", "document.structure", "`expects` is not a key"),
        ("expect: {status: passed}", "document.structure", "`status` must be"),
        ("expect: {steps: {pause: done}}", "document.structure", "outcome must be"),
        ("expect: {steps: {paws: not_reached}}", "document.reference", "`paws`"),
        ("expect: {calls: {price: twice}}", "document.structure", "a count, or a list"),
        ("expect: {outputs: {$matches: '('}}", "document.structure", "regular expression"),
        ("start: 2026-01-01", "document.structure", "not a timestamp"),
        ("timeline: [{event: go}]", "document.structure", "needs `at`"),
        ("timeline: [{at: 3, event: go}]", "document.structure", "time since the start"),
        ("timeline: [{at: 9999999d, event: go}]", "document.structure", "time since the start"),
        ("timeline: [{at: -1s, cancel: true}]", "document.structure", "Only an event"),
        ("timeline: [{at: 1s, resolve: never}]", "document.structure", "exactly one of `value`"),
        ("timeline: [{at: 2d, event: go}], until: 1d", "document.structure", "`until` is before"),
    ],
)
def test_a_test_that_cannot_pass_names_the_cause(project, case, code, part):
    ((found, message),) = project.faults(FLOW, case)
    assert (found, part in message) == (code, True), message


def test_an_operators_value_is_checked_as_in_a_real_run(project):
    case = "mocks: {pay: {unknown: lost}}, timeline: [{at: 1s, resolve: pay, value: 5}]"
    assert project.faults("steps: [{pay: {shop.pay: null}}]", case) == [
        ("test.timeline", "value must be a map, not an int.")
    ]


def test_a_mock_of_an_action_is_checked_against_each_steps_own_schema(project):
    flow = """
    steps:
      - open: {http.get: {url: "http://localhost/a"}}
      - typed: {http.get: {url: "http://localhost/b", schema: "list[int]"}}
    """
    ((code, message),) = project.faults(
        flow, "mocks: {http.get: {returns: {status: 200, headers: {}, body: x}}}"
    )
    assert (code, message.startswith("`typed` could not return this: result.body")) == ("test.mock", True)
