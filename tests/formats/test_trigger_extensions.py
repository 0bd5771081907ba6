"""What trigger entries have beyond the reference: extensions, and narrowing by a guard."""

import pytest

from tests.formats.checks import (
    STRUCTURE,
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
