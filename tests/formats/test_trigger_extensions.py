"""What trigger entries have beyond the reference: extensions, and narrowing by a guard."""

import pytest

from tests.formats.checks import (
    REFERENCE,
    STRUCTURE,
    TYPE,
    refused,
    type_of,
    valid,
)
from workfile_celery.plan.workflow import Debounce, Throttle


class TestTriggerExtensions:
    def on(self, keys):
        return f"on: {{shop.ticket: null, {keys}}}\nsteps: []"

    def test_debounce_throttle_and_concurrency_reach_the_plan(self):
        text = (
            self.on("x-debounce: {for: 1s, max_wait: 1m}, x-throttle: {limit: 5, per: 1h}")
            + "\nx-concurrency: 2"
        )
        workflow = valid(text).workflow
        [entry] = workflow.triggers
        assert (entry.debounce, entry.throttle) == (
            Debounce(1000, max_wait_ms=60_000),
            Throttle(5, 3_600_000),
        )
        assert workflow.concurrency == 2

    def test_debounce_sees_an_event_and_throttle_a_batch(self):
        valid(
            self.on(
                "batch: {size: 2}, x-debounce: {for: 1s, by: ticket.id}, "
                "x-throttle: {limit: 1, per: 1s, by: len(ticket)}"
            )
        )

    @pytest.mark.parametrize(
        "keys",
        ["x-debounce: 1s", "x-debounce: {}", "x-throttle: {limit: 1}", "x-throttle: {limit: 1, per: 0s}"],
    )
    def test_faults(self, keys):
        refused(STRUCTURE, self.on(keys))
        refused(STRUCTURE, "x-concurrency: 0\nsteps: []")

    def test_a_guard_narrows_its_keys_and_the_steps_of_a_single_unbatched_trigger(self):
        guard = "when: ticket.note != null"
        assert type_of("ticket.note", self.on(f"{guard}, queue_by: ticket.note")) == "string"
        assert type_of("ticket.map(t, t.note)", self.on(f"{guard}, batch: {{size: 2}}")) == "list[string?]"
        several = (
            f"on: [{{shop.ticket: null, as: ticket, {guard}}}, {{shop.ticket: null, as: other}}]\nsteps: []"
        )
        assert type_of("ticket.note", several) == "string?"


class TestPriorityAndTenants:
    def file(self, keys):
        return f"inputs: {{tier: int, shop: string, extra: json}}\n{keys}\nsteps: [a: {{wf.fail: a.b}}]"

    @pytest.mark.parametrize(
        ("written", "overall", "each"),
        [
            ("{limit: 3}", 3, None),
            ("{limit: 2, by: inputs.shop}", None, 2),
            ("{limit: 2, by: inputs.shop, total: 5}", 5, 2),
        ],
    )
    def test_the_limits_reach_the_plan(self, written, overall, each):
        workflow = valid(self.file(f"x-concurrency: {written}")).workflow
        assert (workflow.concurrency, workflow.tenancy and workflow.tenancy.limit) == (overall, each)

    @pytest.mark.parametrize(
        "written",
        [
            "-10",
            "10",
            "inputs.tier",
            "'{{ inputs.tier }}'",
            "inputs.extra.rank",
            "\"inputs.shop == 'a' ? 5 : null\"",
        ],
    )
    def test_a_priority_is_an_int_or_null(self, written):
        assert valid(self.file(f"x-priority: {written}")).workflow.priority is not None

    @pytest.mark.parametrize(
        ("code", "keys", "words"),
        [
            (STRUCTURE, "x-priority: 11", "from -10 to 10"),
            (TYPE, "x-priority: 1.5", "int"),
            (TYPE, "x-priority: inputs.shop", "int"),
            (TYPE, "x-priority: true", "int"),
            (REFERENCE, "x-priority: high", "high"),
            (REFERENCE, "x-priority: len(run.id)", "before the run starts"),
            (REFERENCE, "x-concurrency: {limit: 1, by: a}", "before the run starts"),
            (STRUCTURE, "x-concurrency: {by: inputs.shop}", "needs `limit`"),
            (STRUCTURE, "x-concurrency: {limit: 0, by: inputs.shop}", "positive"),
            (STRUCTURE, "x-concurrency: {limit: 1, total: 2}", "goes with `by`"),
            (STRUCTURE, "x-concurrency: {limit: 3, by: inputs.shop, total: 2}", "less than"),
        ],
    )
    def test_what_is_refused(self, code, keys, words):
        refused(code, self.file(keys), words)
