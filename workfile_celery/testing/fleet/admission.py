"""Carrying out a policy's instructions, by the rules of admit.lua and its `carry_out` and `groups`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from workfile_celery.client.operations import Admitted
from workfile_celery.engine.inputs import Event, RunCreated
from workfile_celery.engine.labels import OwnLabels
from workfile_celery.engine.program import Program
from workfile_celery.errors import WorkfileError
from workfile_celery.plan import times
from workfile_celery.plan.limits import Limits
from workfile_celery.plan.values import Value
from workfile_celery.store.admit import Gather, Instruction
from workfile_celery.store.codec import Packed
from workfile_celery.store.deployments import Deployment, Version
from workfile_celery.store.gates import Gates
from workfile_celery.store.labels import labels_in
from workfile_celery.testing.gates import CODEC
from workfile_celery.testing.stage import Stage
from workfile_celery.testing.subject import Subject
from workfile_triggers.binding import bind
from workfile_triggers.policy import Policy


@dataclass
class Receipt:
    """`since` counts the events that came before its own. With `is_logged`, its own is the last of those."""

    since: int
    is_logged: bool = False
    disposition: str = ""
    run: str | None = None
    reason: str | None = None


@dataclass(eq=False)
class _Group:
    opened_ms: int
    close: Callable[[], None] = field(init=False)
    members: list[tuple[Receipt, Gather]] = field(default_factory=list)


class _OneProgram(NamedTuple):
    subject: Subject

    def program(self, digest: str, limits: Limits | None, callee: str | None, /) -> Program:
        return self.subject.program(callee)


class Admission:
    """`create` makes a run, given the number of the last event that its waits are not to see."""

    def __init__(
        self, stage: Stage, create: Callable[[Subject, RunCreated, Gates, int, OwnLabels], None]
    ) -> None:
        self._stage = stage
        self._create = create
        self._policies: dict[tuple[Subject, str | None], Policy] = {}
        # By workflow, entry and id, the first receipt and until when it counts.
        self._seen: dict[tuple[str, str, str], tuple[Receipt, int]] = {}
        # The open groups by workflow, shape and slot, oldest first.
        self._groups: dict[tuple[str, str, str], list[_Group]] = {}

    def check(self, subject: Subject, entry: str | None, payload: Value) -> Instruction:
        """Return what is to be done with the event. Raises if it is rejected."""
        instruction = self._policy(subject, entry).on_receipt(payload)
        if instruction.verdict == "rejected":
            raise WorkfileError(instruction.code or "invocation.trigger", instruction.reason or "")
        return instruction

    def deliver(self, subject: Subject, entry: str | None, payload: Value, id: str | None) -> Admitted:
        policy, now_ms = self._policy(subject, entry), self._stage.now_ms
        instruction = self.check(subject, entry, payload)
        if policy.entry.trigger.kind == "schedule":
            id = times.format_timestamp(times.parse_timestamp(payload["scheduled_at"]))
        receipt = Receipt(len(self._stage.log.events))
        if id is not None:
            key = subject.plan.workflow.name, policy.entry.name, id
            first, until_ms = self._seen.get(key, (receipt, now_ms))
            if now_ms < until_ms and first.disposition != "guard_error":
                return Admitted("duplicate", first.run, "An event with this id was received before.")
            self._seen[key] = receipt, now_ms + subject.project.retention.events_ms
        self._carry_out(subject, policy, [receipt], instruction)
        return Admitted(receipt.disposition, receipt.run, receipt.reason)

    def offer(self, subject: Subject, entry: str, payload: Value) -> Receipt:
        """Admit the event that was published last."""
        policy, receipt = self._policy(subject, entry), Receipt(len(self._stage.log.events), is_logged=True)
        self._carry_out(subject, policy, [receipt], policy.on_receipt(payload))
        return receipt

    def close_groups(self, workflow: str) -> None:
        """Close the workflow's open groups, and those that its bursts then join."""
        while lines := [line for key, line in self._groups.items() if key[0] == workflow and line]:
            lines[0][0].close()

    def _policy(self, subject: Subject, entry: str | None) -> Policy:
        if (subject, entry) not in self._policies:
            version = Version(1, bind(subject.project, subject.plan, CODEC, ()))
            deployment = Deployment(subject.plan.workflow.name, "active", 1, subject.project.limits, version)
            self._policies[subject, entry] = Policy(CODEC, _OneProgram(subject), deployment, version, entry)
        return self._policies[subject, entry]

    def _carry_out(
        self, subject: Subject, policy: Policy, receipts: list[Receipt], instruction: Instruction
    ) -> None:
        def note(disposition: str, reason: str | None = None, run: str | None = None) -> None:
            for receipt in receipts:
                receipt.disposition, receipt.reason, receipt.run = disposition, reason, run

        if instruction.verdict:
            return note(instruction.verdict, instruction.reason)
        if into := instruction.gather:
            note("debounced" if into.quiet_ms else "batched")
            return self._gather(subject, policy, receipts[0], into)
        assert instruction.run and instruction.run.gates
        gates, gatekeeper = msgspec.json.decode(instruction.run.gates, type=Gates), self._stage.gatekeeper
        if reason := instruction.skip_overlap and gatekeeper.overlap(gates):
            return note("skipped", reason)
        run = instruction.run.id
        self._stage.log.withhold(run, (receipt.since for receipt in receipts if receipt.is_logged))
        created = _unpacked(instruction.run.created, RunCreated)
        self._create(subject, created, gates, receipts[0].since, {**labels_in(instruction.run.labels)})
        return note(
            "batched" if policy.entry.batch else "queued" if gatekeeper.gate_of(run) else "started", run=run
        )

    def _gather(self, subject: Subject, policy: Policy, receipt: Receipt, into: Gather) -> None:
        agenda = self._stage.agenda
        line = self._groups.setdefault((subject.plan.workflow.name, into.shape, into.slot), [])
        close = functools.partial(self._close, subject, policy, line)
        lacking = (g for g in line if not into.part or all(each.part != into.part for _, each in g.members))
        group = next(lacking, None)
        if (
            group
            and not into.quiet_ms
            and sum(m.bytes for _, m in group.members) + into.bytes > into.most_bytes
        ):
            close(group)
            group = None
        if group is None:
            line.append(group := _Group(agenda.now_ms))
            group.close = functools.partial(close, group)
        elif into.quiet_ms:
            group.members.pop()[0].reason = "A later event of the same burst replaced it."
        group.members.append((receipt, into))
        closes_ms = min(
            group.opened_ms + (into.max_wait_ms or math.inf), agenda.now_ms + (into.quiet_ms or math.inf)
        )
        if len(group.members) >= (into.size or math.inf):
            close(group)
        elif closes_ms < math.inf:
            agenda.add(int(closes_ms), group.close, group)

    def _close(self, subject: Subject, policy: Policy, line: list[_Group], group: _Group) -> None:
        line.remove(group)
        self._stage.agenda.call_off(group)
        payloads = [_unpacked(into.event, Event).payload for _, into in group.members]
        is_burst = group.members[0][1].quiet_ms
        instruction = policy.after_burst(payloads[0]) if is_burst else policy.to_run(payloads)
        self._carry_out(subject, policy, [receipt for receipt, _ in group.members], instruction)


def _unpacked(packed: Packed, kind: type) -> Any:
    return CODEC.unpack(packed.data, kind, packed.sealed)
