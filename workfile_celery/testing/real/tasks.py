"""Celery tasks without a broker: one that a step names runs here, and one that real code sends is noted."""

import functools
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from celery import Celery, states
from celery.backends.cache import CacheBackend
from kombu import serialization

from workfile_celery.engine.inputs import AttemptOutcome
from workfile_celery.plan.values import reveal
from workfile_celery.sdk import ActionError
from workfile_celery.sdk.actions import BoundAction
from workfile_celery.sdk.tasks import ExistingTask
from workfile_celery.store.watches import task_id_of
from workfile_celery.testing.cases import MOCK, Stuck
from workfile_celery.testing.record import SentTask
from workfile_celery.worker.existing_tasks import awaiting, task_apps
from workfile_celery.worker.existing_tasks.task_apps import Answer
from workfile_celery.worker.outcomes import Outcomes


@contextmanager
def caught(sent: list[SentTask]) -> Iterator[None]:
    """Add each task that any app sends in the block to `sent`, as its worker would get it."""

    def send_task(app: Any, name: str, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        serializer = options.get("serializer") or app.conf.task_serializer
        args, kwargs = _carried([args or (), kwargs or {}], serializer)
        sent.append(SentTask(name, tuple(args), kwargs))
        return app.AsyncResult(options.get("task_id") or str(uuid.uuid4()))

    # A group, a chord and `update_state` use the result backend without sending anything.
    backend = property(functools.cache(functools.partial(CacheBackend, backend="memory")))
    with patch.multiple(Celery, send_task=send_task, backend=backend):
        yield


def attempt(
    action: BoundAction,
    existing: ExistingTask,
    outcomes: Outcomes,
    as_on_a_worker: Callable[[], AbstractContextManager[object]],
    note: Callable[[BaseException], None],
) -> AttemptOutcome:
    """Run the task, with its arguments and its result passed through its app's serializers.

    Call it inside `caught`.
    """
    app = existing.app
    task = existing.task or app.tasks.get(existing.name)
    if task is None:
        message = f"{action.manifest.name} cannot be real, for its app knows {existing.name} only by name."
        raise Stuck(MOCK, None, message, "Give it a mock.")
    try:
        arguments = existing.arguments(action.inputs.keywords(reveal(outcomes.work.arguments)))
        args, kwargs = _carried(arguments, existing.options.get("serializer") or task.serializer)
        if task.typing:
            task.__header__(*args, **kwargs)
    except Exception as error:
        note(error)
        message = f"{existing.name} was not sent: {task_apps.describe(error)}"
        return outcomes.raised(error if isinstance(error, ActionError) else ActionError("task.send", message))
    backend, trace, task_id = app.backend, "", task_id_of(outcomes.ref)
    try:
        with as_on_a_worker():
            done = task.apply(
                args, kwargs, task_id=task_id, headers=existing.options.get("headers"), throw=False
            )
        if done.state in states.EXCEPTION_STATES:
            trace = done.traceback or ""
            raise done.result
        answer = Answer(done.state, backend.decode(backend.encode(done.result)) if existing.waits else None)
    except Exception as error:
        note(error)
        stored = backend.decode(backend.encode(backend.prepare_exception(error)))
        answer = Answer(states.FAILURE, backend.exception_to_python(stored), trace)
    if not existing.waits:
        return outcomes.returned(task_id)
    if answer.state not in states.READY_STATES:
        raise Stuck(MOCK, None, f"The Celery task {existing.name} ended as {answer.state}, with no result.")
    return awaiting.outcome_of(outcomes, existing, answer)


def _carried(value: Any, serializer: str) -> Any:
    content_type, encoding, data = serialization.dumps(value, serializer)  # type: ignore[no-untyped-call]
    return serialization.loads(data, content_type, encoding, accept=[content_type])  # type: ignore[no-untyped-call]
