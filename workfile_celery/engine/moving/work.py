"""What becomes of the steps that are under way: their timers, their waits and their next attempts."""

from collections.abc import Iterator
from typing import Final, Literal

from msgspec.structs import asdict, replace

from workfile_celery.engine import links
from workfile_celery.engine.changes import MovedTimer, MovedWait, NextInput
from workfile_celery.engine.decisions import Filter, Link, StepStarted
from workfile_celery.engine.inputs import AttemptFailed, AttemptSucceeded, AttemptUnknown
from workfile_celery.engine.moving.fitting import LOSES_SECRETS
from workfile_celery.engine.moving.matching import PlacedStep
from workfile_celery.engine.moving.reads import is_opaque
from workfile_celery.engine.moving.shapes import is_same, narrowed, satisfies
from workfile_celery.engine.moving.target import Refusal, Target, as_written, may_be_null, result_type
from workfile_celery.engine.moving.trail import Begun
from workfile_celery.engine.nodes import machine, wait
from workfile_celery.engine.nodes.action import retry_pause_ms
from workfile_celery.engine.nodes.subscriptions import subscribe
from workfile_celery.engine.run import Run
from workfile_celery.engine.starting import BEHAVIOURS
from workfile_celery.engine.state import ROOT, Attempts, Step
from workfile_celery.plan import nodes
from workfile_celery.plan.expressions import Expr
from workfile_celery.plan.values import Fault, Value, is_sensitive

_IN_DOUBT: Final = "It has an attempt in flight or in doubt"


class Work:
    """`old` is the run as it is, and `new` a copy that has its place in the new plan.

    The lists are parts of the move. Each expression is evaluated as of the time that it first was.
    """

    def __init__(self, old: Run, new: Run, target: Target, notes: list[str], *, has_computed: bool) -> None:
        self._old, self._new, self._target, self._notes = old, new, target, notes
        self._has_computed = has_computed
        self.timers: list[MovedTimer] = []
        self.waits: list[MovedWait] = []
        self.next_inputs: list[NextInput] = []

    def review(self, root: PlacedStep) -> None:
        for placed in _under_way(root):
            try:
                self._review(placed, self._new.state.steps[placed.begun.path])
            except Fault as fault:
                # The fault's own words could quote a value.
                reason = f"Its new arguments, time or `match` fail on this run's values, with {fault.code}."
                raise Refusal(placed.begun.path, reason) from None

    def _review(self, placed: PlacedStep, step: Step) -> None:
        assert placed.frame is not None
        node, was, begun = placed.node, self._old.node(placed.frame), placed.begun
        self._check_result(placed, step, was)
        if isinstance(node, nodes.Action) and isinstance(was, nodes.Action):
            if step.attempts:
                self._action(begun, step, step.attempts, was, node)
            return
        if not self._target.takes_secrets and is_sensitive(step.input) and not step.child:
            raise Refusal(step.path, LOSES_SECRETS)
        if step.failure or step.interrupted or step.expired:
            return
        self._deadline(begun, step, was, node)
        if isinstance(node, nodes.Call) and step.child is None:
            self.next_inputs.append(NextInput(step.path, self._started(begun, step, node).input))
        elif isinstance(node, nodes.WaitFor) and isinstance(was, nodes.WaitFor):
            self._wait_for(begun, step, was, node)
        elif isinstance(node, nodes.Machine) and isinstance(was, nodes.Machine):
            self._state(begun, step, was, node)
        elif step.pause_ms is not None and begun.waiting_ms is not None and not self._new.created.dry_run:
            run = self._at(begun.waiting_ms)
            if isinstance(node, nodes.Wait) and isinstance(was, nodes.Wait):
                if was.mode != node.mode or self._may_differ(was.time, node.time):
                    self._retime(step, "pause", wait.until_ms(run, step, node))
            elif isinstance(node, nodes.Repeat):
                self._retime(step, "pause", self._due_ms(begun.waiting_ms, step, node.every))

    def _may_differ(self, was: object, now: object) -> bool:
        """Whether to evaluate it again. A plain expression may read a value that the move has changed."""
        return was != now or (now is not None and (self._has_computed or not is_opaque(now)))

    def _at(self, at_ms: int) -> Run:
        self._new.state.now_ms = at_ms
        return self._new

    def _due_ms(self, since_ms: int, step: Step, span: Expr | None) -> int | None:
        run = self._at(since_ms)
        return None if span is None else run.after(run.duration_ms(span, step.scope, "duration"))

    def _check_result(self, placed: PlacedStep, step: Step, was: nodes.Node) -> None:
        """A result that is on its way has the type of the plan that asked for it."""
        attempts, child = step.attempts, step.child
        is_settling = bool(step.resolution or step.handlers.keys() & {"catch", "reconcile"})
        is_coming = (attempts and _may_answer(attempts)) or (child and not step.failure)
        declared = result_type(self._target.program, placed.node)
        if placed.wanted is None or declared is None:
            return
        origin = placed.begun.origin
        sources = [(self._target.program_of(origin.created), self._target.node_at(origin))] * bool(is_coming)
        sources += [(self._old.program, was)] * is_settling
        for program, node in sources:
            promised = result_type(program, node)
            assert promised is not None
            loses_null = is_settling and may_be_null(node) and not may_be_null(placed.node)
            if loses_null or not satisfies(promised, narrowed(declared, placed.wanted)):
                reason = "Its result is on its way, and will not have the type that later steps now read."
                raise Refusal(step.path, reason)

    def _started(self, begun: Begun, step: Step, node: nodes.Node) -> StepStarted:
        assert step.scope is not None
        run = self._at(begun.started_ms)
        started = BEHAVIOURS[type(node)].start(run, run.state.scopes[step.scope], step.path, node)
        assert isinstance(started, StepStarted)
        return started

    def _action(
        self, begun: Begun, step: Step, attempts: Attempts, was: nodes.Action, node: nodes.Action
    ) -> None:
        old, new = self._old.program.manifest(was), self._new.program.manifest(node)
        is_exposed = _may_answer(attempts) or (old.effect == "write" and _may_have_written(attempts))
        if is_exposed and (was.action, was.connection) != (node.action, node.connection):
            raise Refusal(step.path, f"{_IN_DOUBT}, and the new version has another action or connection.")
        terms = [(each.effect, each.idempotency, each.idempotency_input) for each in (old, new)]
        if is_exposed and terms[0] != terms[1]:
            raise Refusal(step.path, f"{_IN_DOUBT}, and the rules for repeating its action have changed.")
        if not self._target.takes_secrets and is_sensitive(step.input) and is_exposed:
            raise Refusal(step.path, LOSES_SECRETS)
        if isinstance(attempts.outcome, AttemptSucceeded):
            return
        self._retry_pause(begun, step, attempts, was, node)
        written = [
            (n.action, n.arguments, n.timeout, n.input or m.input) for n, m in ((was, old), (node, new))
        ]
        if not self._may_differ(*written):
            return
        started = self._started(begun, step, node)
        given, key = started.input, new.idempotency_input
        # A retry of a run chooses its keys in view of the earlier runs.
        if key and key in step.input and (is_exposed or self._new.state.origins):
            given = given | {key: step.input[key]}
        if (
            is_exposed
            and was.reconcile != node.reconcile
            and node.reconcile
            and not is_same(given, step.input)
        ):
            reason = f"{_IN_DOUBT}, and both its arguments and its `reconcile` have changed."
            raise Refusal(step.path, reason)
        is_new = not is_same(given, step.next_input.input if step.next_input else step.input)
        if is_new or started.timeout_ms != step.timeout_ms:
            self.next_inputs.append(NextInput(step.path, given, started.timeout_ms, new.effect == "write"))
        if is_new:
            when = " once the one that it has made is settled" if is_exposed else ""
            self._notes.append(f"{as_written(step.path)} makes any further attempt with new arguments{when}.")

    def _retry_pause(
        self, begun: Begun, step: Step, attempts: Attempts, was: nodes.Action, node: nodes.Action
    ) -> None:
        last = attempts.outcome
        is_pausing = attempts.paused and not (step.failure or step.open)
        if not is_pausing or was.retry == node.retry or begun.waiting_ms is None or step.pause_ms is None:
            return
        failures = attempts.reasons.get("retry", 0) + 1
        has_tries = failures < min(was.retry.attempts, node.retry.attempts)
        if isinstance(last, AttemptFailed):
            is_retried = has_tries and last.retryable
            asked_ms = (last.retry_after_ms or 0) if last.waits_in_full else 0
            pause_ms = retry_pause_ms(node.retry, failures, last.retry_after_ms)
        elif isinstance(last, AttemptUnknown) and last.cause != "lost":
            is_retried = self._new.program.manifest(node).safe_to_repeat and (
                has_tries or (last.cause == "error" and failures == 1)
            )
            asked_ms, pause_ms = last.retry_after_ms or 0, retry_pause_ms(node.retry, failures, None)
        else:
            return
        if is_retried:
            self._retime(step, "pause", self._at(begun.waiting_ms).after(max(pause_ms, asked_ms)))
        elif node.reconcile and (attempts.doubt or isinstance(last, AttemptUnknown)):
            # With no tries left, the pause is for a `reconcile`, which must not look too early.
            quiet_ms = max(attempts.earlier_quiet_ms, attempts.quiet_ms or 0)
            self._retime(step, "pause", max(step.pause_ms, quiet_ms))

    def _deadline(self, begun: Begun, step: Step, was: nodes.Node, node: nodes.Node) -> None:
        is_yet_to_be_set = step.path == ROOT and not step.entered and step.deadline_ms is None
        if self._may_differ(was.timeout, node.timeout) and not is_yet_to_be_set:
            self._retime(step, "deadline", self._due_ms(begun.started_ms, step, node.timeout))

    def _retime(self, step: Step, timer: Literal["pause", "deadline"], due_ms: int | None) -> None:
        if due_ms != (step.pause_ms if timer == "pause" else step.deadline_ms):
            self.timers.append(MovedTimer(step.path, timer, due_ms))
            self._note_if_over(step, due_ms)

    def _note_if_over(self, step: Step, due_ms: int | None) -> None:
        if due_ms is not None and due_ms <= self._old.state.now_ms:
            self._notes.append(f"{as_written(step.path)} has a new time that is already up.")

    def _filters(
        self,
        begun: Begun,
        step: Step,
        scope: str | None,
        was: dict[str, nodes.Subscription],
        wanted: dict[str, nodes.Subscription],
    ) -> dict[str, Filter]:
        before = step.wait.filters if step.wait else {}
        if step.wait and not self._may_differ(was, wanted):
            return before
        at_ms = begun.subscribed_ms if step.wait else begun.waiting_ms
        filters = subscribe(self._at(at_ms or 0), step, scope, wanted).filters
        for name in filters.keys() & before.keys() & was.keys():
            # A retry of a run looks as far back as the run before it.
            if was[name].lookback is wanted[name].lookback is None:
                filters[name] = replace(filters[name], since_ms=before[name].since_ms)
        return filters

    def _wait_for(self, begun: Begun, step: Step, was: nodes.WaitFor, node: nodes.WaitFor) -> None:
        if step.wait is None:
            return
        wanted = {"event": node.subscription}
        filters = self._filters(begun, step, step.scope, {"event": was.subscription}, wanted)
        made = links.made(self._at(begun.subscribed_ms), step, node, filters["event"])
        before = step.links or {}
        if step.entered and not is_same(_payloads(before), _payloads(made)):
            raise Refusal(
                step.path, "Its links have been made, and the new version has other links or payloads."
            )
        if before and step.entered and filters["event"].event_name != step.wait.filters["event"].event_name:
            raise Refusal(step.path, "Its links have been made, and the new version waits for another event.")
        until_ms = begun.until_ms
        if begun.waiting_ms is not None and self._may_differ(was.expires_after, node.expires_after):
            until_ms = self._due_ms(begun.waiting_ms, step, node.expires_after)
        is_changed = was.subscription.payload != node.subscription.payload or made != before
        self._listen(begun, step, filters, until_ms, made, is_changed=is_changed)

    def _listen(
        self,
        begun: Begun,
        step: Step,
        filters: dict[str, Filter],
        until_ms: int | None,
        made: dict[str, Link],
        *,
        is_changed: bool,
    ) -> None:
        before, listens = step.wait, begun.waiting_ms is not None
        if before and not listens and (before.received or before.expired):
            # A retry has reused the answer to the question that the old plan put.
            if is_changed or filters != before.filters:
                raise Refusal(step.path, "It is taking an earlier run's answer to another wait.")
            return
        is_retimed = listens and until_ms != begun.until_ms
        if is_changed or is_retimed or before is None or filters != before.filters:
            plain = {name: asdict(each) for name, each in filters.items()}
            shown = {name: asdict(link) for name, link in made.items()}
            self.waits.append(MovedWait(step.path, plain, shown, listens, until_ms if listens else None))
            self._note_if_over(step, until_ms if is_retimed else None)

    def _state(self, begun: Begun, step: Step, was: nodes.Machine, node: nodes.Machine) -> None:
        path = next((path for path, role in step.open.items() if role == "body"), None)
        if path is None or (step.wait is None and begun.waiting_ms is None and not step.rested):
            return
        scope = self._new.state.scopes[path]
        old, state = was.states[self._old.state.scopes[path].label], node.states[scope.label]
        ways = [(each.on, each.next, each.after, each.final) for each in (old, state)]
        if scope.failure or scope.interrupted or not self._may_differ(*ways):
            return
        if begun.waiting_ms is None and (
            step.rested or (step.wait and (step.wait.received or step.wait.expired))
        ):
            raise Refusal(path, "It is taking an earlier run's answer to another wait.")
        until_ms = None
        if begun.waiting_ms is not None and not state.final:
            until_ms = machine.listen_until(self._at(begun.waiting_ms), scope, state)
        if state.on:
            subscriptions = [{name: on.subscription for name, on in each.on.items()} for each in (old, state)]
            filters = self._filters(begun, step, path, *subscriptions)
            self._listen(begun, step, filters, until_ms, {}, is_changed=old.on != state.on)
        elif step.wait:
            self.waits.append(MovedWait(step.path))
        self._retime(step, "pause", None if state.on else until_ms)


def _under_way(step: PlacedStep) -> Iterator[PlacedStep]:
    if step.frame:
        yield step
    for scope in (*step.scopes, *filter(None, [step.undo])):
        for inner in scope.steps if scope.kept else ():
            yield from _under_way(inner)


def _may_answer(attempts: Attempts) -> bool:
    """Whether the latest attempt has succeeded, or a worker may yet say that it has."""
    outcome = attempts.outcome
    return attempts.claimed if outcome is None else isinstance(outcome, AttemptSucceeded | AttemptUnknown)


def _may_have_written(attempts: Attempts) -> bool:
    return attempts.doubt or attempts.reissued


def _payloads(made: dict[str, Link]) -> dict[str, Value]:
    return {name: link.payload for name, link in made.items()}
