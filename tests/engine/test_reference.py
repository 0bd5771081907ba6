"""The run-time rules of the reference, by section."""

from itertools import pairwise

import pytest

from tests.support.catalog import MemoryCatalog
from tests.support.world import (
    BUSY,
    HANG,
    LOST,
    REFUSED,
    START,
    TIMEOUT,
    fails,
)
from workfile_celery.engine.decisions import AttemptScheduled, ScopeOpened, StepStarted
from workfile_celery.engine.inputs import RunStarted
from workfile_celery.plan.canonical import digest
from workfile_celery.plan.manifest import ConnectionInfo

TICKET = {"id": 1, "customer": "c", "priority": "high"}
DIVIDES = "inputs: {d: {type: int, default: 0}}\n"


class TestIdentityAndMetadata:
    def test_a_run_is_pinned_to_the_plan_that_holds_its_name_owner_and_version(self, play):
        world = play("{name: pay, owner: billing, version: 7, steps: []}")
        created, workflow = world.main.state.created, world.plan.workflow
        assert (created.workflow, created.digest) == ("pay", digest(world.plan))
        assert (workflow.owner, workflow.version) == ("billing", 7)

    def test_the_run_binding_never_changes(self, play):
        world = play("""
            steps: [before: "{{ run }}", nap: {wf.wait: {for: 1h}}, now: {time.now: null}]
            outputs: {before: "{{ before }}", after: "{{ run }}", now: "{{ now }}"}""")
        world.advance("1m").post(RunStarted()).advance("59m")
        run = {"id": "main", "started_at": START, "dry_run": False, "parent": None}
        assert world.outputs == {"before": run, "after": run, "now": "2026-01-01T01:00:00Z"}


class TestInputs:
    def test_inputs_are_visible_from_every_scope(self, play):
        world = play("""
            inputs: {a: string, b: {type: int, default: 3}}
            steps: [p: {wf.parallel: {x: [r: {wf.repeat: [v: "{{ [inputs.a, inputs.b] }}"], max: 1}]}}]
            outputs: {v: "{{ p.x.r.last.v }}"}""")
        assert world.outputs == {"v": [None, 3]}

    def test_data_is_never_evaluated_or_rounded(self, play):
        value = {"big": 9007199254740993, "none": [], "nothing": {}, "text": "Zoë {{ run.id }}"}
        text = (
            "{inputs: {v: json}, steps: [e: {shop.echo: {value: '{{ inputs.v }}'}}], outputs: {v: '{{ e }}'}}"
        )
        assert play(text, {"v": value}).outputs == {"v": value}


class TestFieldDeclarations:
    def test_a_null_is_omitted_from_an_optional_argument_and_supplied_to_any_other(self, play):
        world = play("""
            inputs: {a: string}
            steps:
              - omitted: {shop.greet: {name: Ada, title: "{{ inputs.a }}"}}
              - supplied: {shop.echo: {value: "{{ inputs.a }}"}}
              - defaulted: {shop.add: {n: 1}}""")
        given = [attempt.arguments for attempt in world.attempts.values()]
        assert given == [{"name": "Ada"}, {"value": None}, {"n": 1, "by": 1}]

    def test_json_is_checked_before_an_action_sees_it(self, play):
        world = play("{inputs: {v: json}, steps: [a: {shop.add: {n: '{{ inputs.v }}'}}]}", {"v": "one"})
        assert world.error == ("a", "action.input")
        assert not world.attempts


class TestOutputs:
    def test_completion_without_outputs_gives_an_empty_map(self, play):
        assert play("steps: []").outputs == {}

    def test_outputs_are_not_evaluated_after_a_failure(self, play):
        world = play(DIVIDES + "steps: [$a]\noutputs: {q: '{{ 1 / inputs.d }}'}", a=[REFUSED])
        assert (world.error, world.main.state.ended.outputs) == (("a", "shop.refused"), None)

    def test_outputs_are_not_evaluated_after_a_cancellation(self, play):
        world = play(DIVIDES + "steps: [$a]\noutputs: {q: '{{ 1 / inputs.d }}'}", a=[HANG])
        ended = world.cancel().answer("a").main.state.ended
        assert (ended.status, ended.outputs, ended.error) == ("cancelled", None, None)

    def test_a_fault_in_outputs_fails_the_run_and_undoes_it(self, play):
        world = play(DIVIDES + "steps: [$a]\noutputs: {q: '{{ 1 / inputs.d }}'}")
        assert (world.error, world.effects) == (("(outputs)", "flow.expression"), ["a", "undo a"])

    def test_a_result_has_only_its_own_keys_and_a_caller_reads_the_others_as_null(self, play):
        child = "{steps: [s: {wf.stop: null, result: {early: true}}], outputs: {late: 1}}"
        text = "{steps: [c: {wf.call: ./c.yaml}], outputs: {whole: '{{ c }}', late: '{{ c.late }}'}}"
        assert play(text, files={"c.yaml": child}).outputs == {"whole": {"early": True}, "late": None}


class TestSteps:
    def test_a_step_starts_only_when_the_one_before_has_ended(self, play):
        world = play("steps: [$a, $b]", a=[HANG])
        assert (world.status, world.effects) == ("running", ["a"])
        assert world.answer("a").effects == ["a", "b"]


class TestSingleAssignment:
    def test_a_second_result_does_not_change_a_binding(self, play):
        world = play("{steps: [$a, $b], outputs: {id: '{{ a.id }}'}}", b=[HANG])
        assert world.answer("a", {"id": "other"}).answer("b").outputs == {"id": "a"}


class TestStepPaths:
    def test_every_occurrence_has_its_standard_path(self, play):
        world = play(
            """
            steps:
              - triage: {wf.route: "'x'", cases: {x: [lead: 1]}, else: []}
              - both: {wf.parallel: {left: [each: {wf.for_each: [1, 2], as: n, steps: [send: 1]}]}}
              - poll: {wf.repeat: [probe: 1], max: 1}
              - pay:
                  shop.write: {what: pay}
                  reconcile: {steps: [look: 1], done: "true"}
                  undo: [refund: 1]
              - bad:
                  shop.add: {n: 1}
                  catch: [steps: [again: {wf.fail: no.luck}]]
                  on_fail: {steps: [tell: 1]}
            """,
            pay=[LOST],
            bad=[REFUSED],
        )
        assert list(world.outcomes) == [
            *("triage.lead", "triage", "both.left.each[0].send", "both.left.each[1].send", "both.left.each"),
            *("both", "poll[0].probe", "poll", "pay.(reconcile).look", "pay", "bad.(catch).again"),
            *("bad.(on_fail).tell", "bad", "pay.(undo).refund"),
        ]


class TestStepBindings:
    def test_a_skipped_failed_or_unselected_step_reads_as_null(self, play):
        world = play(
            """
            steps:
              - skipped: {shop.write: {what: x}, when: run.dry_run}
              - failed: {shop.write: {what: y}, on_fail: continue}
              - picked: {wf.route: run.dry_run, cases: {true: [dry: 1], false: [wet: 2]}}
            outputs: {all: "{{ [skipped.id, failed.id, picked.dry, picked.wet] }}"}""",
            failed=[REFUSED],
        )
        assert (world.outputs, world.effects) == ({"all": [None, None, None, 2]}, [])
        assert (world.outcomes["skipped"], world.outcomes["failed"]) == ("skipped", "failed")


class TestActionTimeoutModifier:
    def test_it_is_evaluated_once_and_bounds_each_attempt_but_not_their_total(self, play):
        text = "steps: [a: {shop.fetch: null, timeout: '{{ 100ms + 200ms }}'}]"
        world = play(text, a=[TIMEOUT, BUSY]).advance("2s")
        assert [attempt.dispatch.timeout_ms for attempt in world.attempts_of("a")] == [300, 300, 300]
        assert (len(world.main.decided(StepStarted)), world.status) == (1, "succeeded")

    def test_without_it_an_attempt_has_no_bound(self, play):
        assert play("steps: [$a]").attempts_of("a")[0].dispatch.timeout_ms is None

    @pytest.mark.parametrize("body", ["shop.add: {n: 1}", "wf.parallel: {x: [$b]}"])
    def test_a_negative_one_faults_unless_the_guard_is_false(self, play, body):
        text = "steps: [a: {" + body + ", timeout: '{{ 1s - 2s }}', when: '!run.dry_run'}]"
        world = play(text)
        assert (world.error, world.attempts) == (("a", "flow.expression"), {})
        assert play(text, dry_run=True).outcomes == {"a": "skipped"}


class TestRetry:
    def pauses_ms(self, play, step, script):
        world = play("steps: [a: {" + step + "}]", a=script).advance("1h")
        starts = [attempt.at_ms for attempt in world.attempts_of("a")]
        return [later - earlier for earlier, later in pairwise(starts)]

    @pytest.mark.parametrize(
        ("step", "pauses"),
        [
            ("shop.add: {n: 1}", []),
            ("shop.add: {n: 1}, retry: {attempts: 3}", [0, 0]),
            ("shop.fetch: null", [1000, 1000]),
            ("shop.fetch: null, retry: {attempts: 2}", [1000]),
            ("shop.fetch: null, retry: {initial: 1m}", [5000, 5000]),
            ("shop.fetch: null, retry: {attempts: 6, backoff: exponential}", [1000, 2000, 4000, 5000, 5000]),
        ],
    )
    def test_the_steps_fields_replace_the_manifests(self, play, step, pauses):
        assert self.pauses_ms(play, step, [BUSY] * 9) == pauses

    @pytest.mark.parametrize(("honors", "pauses"), [("true", [3000, 5000]), ("false", [1000, 1000])])
    def test_retry_after_counts_only_when_honored_and_up_to_max(self, play, honors, pauses):
        script = [fails(retryable=True, retry_after_ms=ms) for ms in (3000, 60_000)]
        assert (
            self.pauses_ms(play, f"shop.fetch: null, retry: {{honor_retry_after: {honors}}}", script)
            == pauses
        )


class TestIdempotencyKey:
    def test_one_key_serves_every_retry_reissue_and_resolution(self, play):
        world = play(
            """
            recovery: hold
            steps:
              - now: {time.now: null}
              - c: {shop.charge: {amount: 1}, idempotency_key: "k-{{ now }}", retry: {attempts: 2}}""",
            c=[BUSY, LOST, REFUSED],
        )
        world.advance("1h").resolve("c", "retry")
        assert [attempt.arguments["request_id"] for attempt in world.attempts_of("c")] == [f"k-{START}"] * 4


class TestConnectionSelection:
    def test_every_attempt_records_its_connection(self, play):
        catalog = MemoryCatalog(configured=[ConnectionInfo("eu", "shop"), ConnectionInfo("us", "shop", True)])
        text = "steps: [a: {shop.add: {n: 1}, connection: eu, retry: {attempts: 2}}, b: {shop.add: {n: 1}}]"
        world = play(text, catalog=catalog, a=[BUSY])
        assert [d.connection for d in world.main.decided(AttemptScheduled)] == ["eu", "eu", "us"]
        assert [attempt.dispatch.connection for attempt in world.attempts.values()] == ["eu", "eu", "us"]


class TestTriggerBindings:
    MANY = """
        on:
          - shop.ticket: null
            as: opened
            into: {who: "{{ opened.customer }}", share: "{{ 1 / opened.id }}"}
          - {event.received: {name: x}, as: other, into: {who: nobody, share: 0}}
        steps: [seen: "{{ who }}"]
        outputs: {all: "{{ [trigger.name, opened.id, other, seen] }}"}"""

    def test_the_selected_entry_binds_its_payload_and_projection_and_the_others_are_null(self, play):
        assert play(self.MANY, entry="opened", payload=TICKET).outputs == {"all": ["opened", 1, None, "c"]}
        assert play(self.MANY, entry="other", payload=5).outputs == {"all": ["other", None, 5, "nobody"]}

    def test_a_fault_in_the_projection_fails_the_run_before_its_first_step(self, play):
        world = play(self.MANY, entry="opened", payload=TICKET | {"id": 0})
        assert (world.error, world.main.decided(ScopeOpened)) == (("(into)", "flow.expression"), [])

    def test_a_batch_is_a_list_in_the_run(self, play):
        text = "on: {shop.ticket: null, batch: {size: 2}}\nsteps: []\n"
        text += "outputs: {ids: '{{ ticket.map(t, t.id) }}'}"
        assert play(text, entry="ticket", payload=[TICKET, TICKET | {"id": 2}]).outputs == {"ids": [1, 2]}
