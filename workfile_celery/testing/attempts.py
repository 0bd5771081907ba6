"""A test's workers: each attempt is answered by its mock, or by the action itself."""

import functools
import itertools
import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias

from workfile_celery.engine import inputs
from workfile_celery.engine.effects import Dispatch
from workfile_celery.engine.inputs import Event, Input
from workfile_celery.plan.values import Value, reveal
from workfile_celery.runtime.emitting import payload_with_secrets
from workfile_celery.runtime.scrubbing import Scrubber
from workfile_celery.sdk import Context
from workfile_celery.testing import answers
from workfile_celery.testing.agenda import Agenda, Job
from workfile_celery.testing.answers import Answered
from workfile_celery.testing.cases import MOCK, Answer, Hangs, Real, Returns, Stuck
from workfile_celery.testing.mocks import called, sample_mock
from workfile_celery.testing.outline import is_made_up, shown
from workfile_celery.testing.record import SeenCall
from workfile_celery.testing.staged import Staged

if TYPE_CHECKING:
    from workfile_celery.testing.real.calling import RealActions

# It takes the event's id, which leaves the attempt out, so that a step publishes once.
Emit: TypeAlias = Callable[[Staged, Event, str], None]


class Attempts:
    """`real_calls` are claimed, and are to be made once the engine is between two turns."""

    def __init__(
        self,
        agenda: Agenda,
        lock: AbstractContextManager[object],
        post: Callable[[str, Input], None],
        emit: Emit,
    ) -> None:
        self.real_calls: deque[Job] = deque()
        self._agenda = agenda
        self._lock = lock
        self._post = post
        self._emit = emit
        # By run, path and attempt, those that no worker has claimed; and those of them that none ever will.
        self._waiting: dict[tuple[str, str, int], tuple[Staged, Dispatch]] = {}
        self._passed_over: set[tuple[str, str, int]] = set()

    def put_off(self, staged: Staged, dispatch: Dispatch) -> None:
        self._waiting[staged.id, dispatch.path, dispatch.attempt] = staged, dispatch

    def drop(self, run: str, path: str, attempt: int) -> bool:
        """See that the attempt does not begin. Returns False if it already has."""
        key = run, path, attempt
        return self._waiting.pop(key, None) is not None or key in self._passed_over

    def take_up_waiting(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for staged, dispatch in waiting.values():
            self.take_up(staged, dispatch)

    def take_up(self, staged: Staged, dispatch: Dispatch) -> None:
        action, step = dispatch.action.name, staged.run.state.steps[dispatch.path]
        path, declared = (
            staged.whole(dispatch.path),
            staged.subject.outline.result_type(staged.run.node(step)),
        )
        assert declared is not None
        staged.record.calls.append(SeenCall(path, action, step.input))
        answer = staged.mocks.answer(path, action, step.input) or self._built_in(staged, dispatch, step.input)
        if answer is None and not answers.returns_nothing(declared):
            key = action if is_made_up(path) else shown(path)
            message = f"The test has no mock for `{key}`" + (
                "." if key == action else f", which calls {action}."
            )
            raise Stuck(MOCK, None, message, f"Add to `mocks`:  {key}: {sample_mock(declared)}")
        answer = answer or Answer(Returns(None))
        if answer.what == Hangs(queued=True):
            self._note(staged, dispatch, "waits for a worker")
            self._passed_over.add((staged.id, dispatch.path, dispatch.attempt))
            return
        self._post(staged.id, inputs.AttemptClaimed(dispatch.path, dispatch.attempt, "test"))
        if isinstance(answer.what, Real):
            call = self._real.prepared(staged, dispatch)
            self.real_calls.append(functools.partial(self._make, staged, dispatch, call, answer.takes_ms))
        else:
            self._report(staged, dispatch, answers.of_attempt(staged.run, dispatch, declared, answer))

    def _make(self, staged: Staged, dispatch: Dispatch, call: Callable[[], Input], takes_ms: int) -> None:
        answered = answers.timed(dispatch, call(), takes_ms)
        with self._lock:
            self._report(staged, dispatch, answered)

    @functools.cached_property
    def _real(self) -> "RealActions":
        # It imports Celery, which `workfile test` has no use for.
        from workfile_celery.testing.real.calling import RealActions

        return RealActions(self._agenda, self._emit)

    def _report(self, staged: Staged, dispatch: Dispatch, answered: Answered | None) -> None:
        self._note(staged, dispatch, answers.told(answered))
        if answered:
            deliver = functools.partial(self._post, staged.id, answered.entry)
            self._agenda.add(self._agenda.now_ms + answered.after_ms, deliver)

    def _note(self, staged: Staged, dispatch: Dispatch, what: str) -> None:
        text = f"attempt {dispatch.attempt} of {dispatch.action.name} {what}"
        staged.record.note(self._agenda.now_ms, staged.whole(dispatch.path), text)

    def _built_in(self, staged: Staged, dispatch: Dispatch, arguments: Value) -> Answer | None:
        """The actions that only read the clock or publish an event run as they are, on this stage's own."""
        name = dispatch.action.name
        action = staged.subject.project.action(name) if name.startswith(("time.", "event.")) else None
        if action is None or not action.function.__module__.startswith("workfile_connectors."):
            return None
        count = itertools.count()

        def emit(event: str, payload: Value) -> None:
            payload = payload_with_secrets(payload, arguments, Scrubber(arguments))
            self._emit(staged, Event(event, payload), f"{staged.id} {dispatch.path} {next(count)}")

        context = Context(
            run_id=staged.id,
            workflow=staged.created.workflow,
            step=dispatch.path,
            attempt=dispatch.attempt,
            connection=None,
            log=logging.getLogger(__name__),
            emit=emit,
            now=self._agenda.now,
        )
        return Answer(called(lambda: action.call(context, reveal(arguments)), name))
