"""All that surrounds the engine, in memory and on a virtual clock: timers, events, workers and child runs."""

import heapq
import itertools
import logging
from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from typing import Final, assert_never

from workfile_celery.engine import effects, inputs, links
from workfile_celery.engine.decisions import ChildStarted, Decision
from workfile_celery.engine.inputs import Event, Input, RunCreated
from workfile_celery.engine.run import Run
from workfile_celery.engine.state import State, Step, join_path
from workfile_celery.engine.turns import play_turn
from workfile_celery.plan import times
from workfile_celery.plan.values import Value
from workfile_celery.sdk import Context
from workfile_celery.testing import answers
from workfile_celery.testing.cases import MOCK, TIMELINE, Answer, Hangs, Returns, Stuck
from workfile_celery.testing.event_log import EventLog
from workfile_celery.testing.mocks import Mocks, called, sample_mock
from workfile_celery.testing.outline import is_made_up, shown
from workfile_celery.testing.record import Record, SeenCall
from workfile_celery.testing.subject import Subject

MOST_DECISIONS: Final = 250_000
_END_OF_TIME_MS: Final = times.epoch_ms(times.parse_timestamp("9999-12-31T23:59:59Z"))


@dataclass(frozen=True)
class Staged:
    """`prefix` is the path of the step that called it."""

    run: Run
    digest: str
    prefix: str


class Stage:
    def __init__(self, subject: Subject, mocks: Mocks, now_ms: int) -> None:
        self.now_ms = now_ms
        self.runs: dict[str, Staged] = {}
        self.record = Record()
        self._subject = subject
        self._outline = subject.outline
        self._mocks = mocks
        self._events = EventLog()
        self._inbox: deque[tuple[str, Input]] = deque()
        # A heap of inputs to come. One that has been called off is no longer among `_expected`.
        self._agenda: list[tuple[int, bool, int, tuple[str, ...], Input]] = []
        self._expected: dict[tuple[str, ...], int] = {}
        self._serials = itertools.count()
        self._waits: dict[tuple[str, str], tuple[effects.Listen, int]] = {}
        self._queued: list[tuple[RunCreated, int]] = []
        self._unclaimed: set[tuple[str, str, int]] = set()
        self._decisions = 0

    def create(self, created: RunCreated, prefix: str = "", *, starts: bool = True) -> None:
        run = Run(self._subject.program(created.callee), State(created=created))
        self.runs[created.run] = Staged(run, created.callee or self._outline.digest, prefix)
        self.post(created.run, created)
        if starts:
            self.post(created.run, inputs.RunStarted())

    def post(self, run: str, entry: Input) -> None:
        self._inbox.append((run, entry))

    def publish(self, event: Event, at_ms: int) -> None:
        self.record.note(at_ms, "", f"event {event.name}")
        self._events.publish(at_ms, event)
        self._serve_waits()

    def follow(self, run: str, step: Step, name: str) -> bool:
        """Deliver the event of the wait's link, as its page would. Returns whether the link still worked."""
        staged, link = self.runs[run], (step.links or {}).get(name)
        if link is None or step.wait is None or self._events.has_pinned(run, step.path):
            return False
        has_expired = link.expires_ms is not None and link.expires_ms <= self.now_ms
        if has_expired or not links.is_waiting(staged.run, step, self.now_ms):
            return False
        self.record.note(self.now_ms, join_path(staged.prefix, step.path), f"its link {name} is followed")
        event = Event(step.wait.filters["event"].event_name, link.payload, name)
        self._events.publish(self.now_ms, event, (run, step.path))
        self._serve_waits()
        return True

    def advance(self, until_ms: int | None, *, times_out: bool = True) -> None:
        """Let time pass; without a bound, until nothing more is due.

        Timeouts come last in their millisecond. Unless it `times_out`, those at the bound are left to come.
        """
        self._settle()
        while self._agenda:
            due_ms, is_timeout, serial, key, entry = self._agenda[0]
            if until_ms is not None and (due_ms, is_timeout) > (until_ms, times_out):
                break
            heapq.heappop(self._agenda)
            if self._expected.get(key) == serial:
                del self._expected[key]
                self.now_ms = max(self.now_ms, due_ms)
                if isinstance(entry, inputs.WaitExpired):
                    del self._waits[key[0], entry.path]
                self.post(key[0], entry)
                self._settle()
        self.now_ms = max(self.now_ms, until_ms or self.now_ms)

    def _expect(self, due_ms: int, key: tuple[str, ...], entry: Input) -> None:
        """The key starts with the id of the run that gets the input."""
        serial = self._expected[key] = next(self._serials)
        is_timeout = key[-1] in ("wait", "deadline")
        heapq.heappush(self._agenda, (min(due_ms, _END_OF_TIME_MS), is_timeout, serial, key, entry))

    def _settle(self) -> None:
        while self._inbox:
            name, entry = self._inbox.popleft()
            staged = self.runs[name]
            if staged.run.state.ended:
                continue
            asked: list[effects.Effect] = []
            for decision in play_turn(staged.run, self.now_ms, entry, asked):
                self._count_decision()
                self.record.observe(staged.run, staged.digest, staged.prefix, decision)
                self._carry_out(name, asked, decision)
            self._carry_out(name, asked, None)
            if self._queued and staged.run.state.ended:
                self._start_queued()

    def _count_decision(self) -> None:
        self._decisions += 1
        if self._decisions > MOST_DECISIONS:
            message = f"The run is still going after {MOST_DECISIONS:,} decisions."
            raise Stuck(
                TIMELINE, None, message, "If it is meant to go on for ever, give the test an `until`."
            )

    def _carry_out(self, run: str, asked: list[effects.Effect], decision: Decision | None) -> None:
        for effect in asked:
            match effect:
                case effects.Dispatch():
                    self._dispatch(run, effect)
                case effects.Revoke(path=path, attempt=attempt):
                    if (run, path, attempt) in self._unclaimed:
                        self.post(run, inputs.AttemptWithdrawn(path, attempt))
                case effects.Close():
                    pass  # The engine knows a late result when it sees one.
                case effects.Settle():
                    pass  # A mocked action has left no record of its own.
                case effects.SetTimer(fired=fired):
                    self._expect(fired.due_ms, (run, fired.path, fired.timer), fired)
                case effects.ClearTimer(fired=fired):
                    self._expected.pop((run, fired.path, fired.timer), None)
                case effects.Listen(path=path):
                    self._waits[run, path] = effect, self._events.floor(effect)
                    if effect.until_ms is not None:
                        self._expect(
                            effect.until_ms, (run, path, "wait"), inputs.WaitExpired(path, effect.wait)
                        )
                    self._serve_wait(run, path)
                case effects.Unlisten():
                    self._unlisten(run, effect.path)
                case effects.Release():
                    self._events.release(run, effect.number, effect.path)
                    self._serve_waits()
                case effects.StartChild():
                    assert isinstance(decision, ChildStarted)
                    self._call(run, decision.path, effect)
                case effects.Send():
                    # A child that is mocked has no run.
                    if effect.run in self.runs:
                        self.post(effect.run, effect.input)
                case effects.Announce():
                    # Lifecycle events are for other workflows, and a test has only the one.
                    pass
                case _:
                    assert_never(effect)
        asked.clear()

    def _serve_waits(self) -> None:
        for run, path in sorted(self._waits):
            self._serve_wait(run, path)

    def _serve_wait(self, run: str, path: str) -> None:
        if received := self._events.take(run, *self._waits[run, path]):
            self._unlisten(run, path)
            self.post(run, received)

    def _unlisten(self, run: str, path: str) -> None:
        self._waits.pop((run, path), None)
        self._expected.pop((run, path, "wait"), None)

    def _dispatch(self, name: str, dispatch: effects.Dispatch) -> None:
        staged, action = self.runs[name], dispatch.action.name
        step, path = staged.run.state.steps[dispatch.path], join_path(staged.prefix, dispatch.path)
        declared = self._outline.result_type(staged.run.node(step))
        assert declared is not None
        self.record.calls.append(SeenCall(path, action, step.input))
        answer = self._mocks.answer(path, action, step.input) or self._built_in(staged, dispatch, step.input)
        if answer is None and not answers.returns_nothing(declared):
            key = action if is_made_up(path) else shown(path)
            message = f"The test has no mock for `{key}`" + (
                "." if key == action else f", which calls {action}."
            )
            raise Stuck(MOCK, None, message, f"Add to `mocks`:  {key}: {sample_mock(declared)}")
        if answer and answer.what == Hangs(queued=True):
            self.record.note(self.now_ms, path, f"attempt {dispatch.attempt} of {action} waits for a worker")
            self._unclaimed.add((name, dispatch.path, dispatch.attempt))
            return
        self.post(name, inputs.AttemptClaimed(dispatch.path, dispatch.attempt, "test"))
        answered = answers.of_attempt(staged.run, dispatch, declared, answer or Answer(Returns(None)))
        self.record.note(
            self.now_ms, path, f"attempt {dispatch.attempt} of {action} {answers.told(answered)}"
        )
        if answered:
            which = (name, dispatch.path, "attempt", str(next(self._serials)))
            self._expect(self.now_ms + answered.after_ms, which, answered.entry)

    def _built_in(self, staged: Staged, dispatch: effects.Dispatch, arguments: Value) -> Answer | None:
        """The actions that only read the clock or publish an event run as they are, on this stage's own."""
        name = dispatch.action.name
        action = self._subject.project.action(name) if name.startswith(("time.", "event.")) else None
        if action is None or not action.function.__module__.startswith("workfile_connectors."):
            return None
        context = Context(
            run_id=staged.run.created.run,
            workflow=staged.run.created.workflow,
            step=dispatch.path,
            attempt=dispatch.attempt,
            connection=None,
            log=logging.getLogger(__name__),
            emit=lambda name, payload: self.publish(Event(name, payload), self.now_ms),
            now=lambda: times.EPOCH + timedelta(milliseconds=self.now_ms),
        )
        return Answer(called(lambda **given: action.call(context, given), name, arguments))

    def _call(self, parent: str, step: str, start: effects.StartChild) -> None:
        staged, created = self.runs[parent], start.created
        assert created.callee is not None
        path = join_path(staged.prefix, step)
        self.record.calls.append(SeenCall(path, None, created.inputs))
        if answer := self._mocks.answer(path, None, created.inputs):
            declared = self._outline.plan.callees[created.callee].result
            if created.parent_step and (answered := answers.of_child(staged.run, created, declared, answer)):
                self._expect(self.now_ms + answered.after_ms, (parent, created.run), answered.entry)
        elif start.concurrency is None or created.dry_run:
            self.create(created, path)
        else:
            self.create(created, path, starts=False)
            self._queued.append((created, start.concurrency))
            self._start_queued()

    def _start_queued(self) -> None:
        for created, slots in list(self._queued):
            queued = {waiting.run for waiting, _ in self._queued}
            busy = sum(
                staged.run.created.workflow == created.workflow and not staged.run.state.ended
                for name, staged in self.runs.items()
                if name not in queued
            )
            if busy >= slots:
                continue
            self._queued.remove((created, slots))
            self.post(created.run, inputs.RunStarted())
