"""Getting an existing task's result, though its worker may not store it, or may store a state over it.

A worker before Celery 5.6.3 stores nothing for a task with `ignore_result`, whatever the message asks. And a
task that retries itself sends its next try first and stores RETRY afterwards, which can erase that try's
result. So the message also asks for a second record, by means that every Celery worker has:

- On Redis, the task is the one member of a chord, and each member adds its result to the chord's own key.
  The chord is never given a size, so its body is never sent.
- Elsewhere, a task that may ignore its result is linked to Celery's built-in tasks, under ids derived from
  its own. `celery.accumulate` stores the value that it is given, unless the whole app ignores results.
  `celery.chord` is stored even then but carries no value, so it marks that the task has ended.
"""

import uuid
from typing import Any, Final

from celery import states
from celery.backends.redis import RedisBackend
from celery.utils.functional import maybe_list

from workfile_celery.sdk.tasks import ExistingTask
from workfile_celery.worker.existing_tasks.backends import backend_of
from workfile_celery.worker.existing_tasks.task_apps import NOT_KEPT, Answer

# A worker sends a task's links before it stores the task's result, which the mark must not overtake.
_MARK_DELAY_S: Final = 5


def asking_for_result(existing: ExistingTask, task_id: str, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return the options with which to send a task whose result is awaited."""
    options: dict[str, Any] = {"ignore_result": False}
    if isinstance(backend_of(existing), RedisBackend):
        # With a `group_index`, a group that replaces the task would give its results in any order.
        return options | {"group_id": task_id, "chord": _call("celery.accumulate", {})}
    if not _may_ignore(existing):
        return options
    route = _route(existing, args, kwargs)
    if existing.returns_nothing:
        link = _mark(route, task_id, "done")
    else:
        copying = route | {"task_id": _id(task_id, "value")}
        if not existing.is_apps_own or existing.app.conf.task_ignore_result:
            copying["link"] = _mark(route, task_id, "done", countdown=_MARK_DELAY_S)
        link = _call("celery.accumulate", copying, index=0)
    links = {"link": link, "link_error": _mark(route, task_id, "failed")}
    return options | {name: [*maybe_list(existing.options.get(name) or []), links[name]] for name in links}


def look(existing: ExistingTask, task_id: str) -> Answer:
    backend = backend_of(existing)
    answer = _stored(backend, task_id)
    if _has_run(answer):
        return answer
    if isinstance(backend, RedisBackend):
        second = _in_chord(backend, task_id)
    else:
        second = _in_links(existing, backend, task_id) if _may_ignore(existing) else None
    if second is None:
        return answer
    # The task's own record may have come meanwhile, and only that has a traceback.
    answer = _stored(backend, task_id)
    return answer if _has_run(answer) else second


def _has_run(answer: Answer) -> bool:
    return answer.state in (states.SUCCESS, states.FAILURE)


def _stored(backend: Any, task_id: str) -> Answer:
    meta = backend.get_task_meta(task_id, cache=False)
    return Answer(meta["status"], meta.get("result"), meta.get("traceback") or "")


def _in_chord(backend: Any, task_id: str) -> Answer | None:
    client, key = backend.client, backend.get_key_for_group(task_id, ".j")
    # Which of the two it is depends on the `result_chord_ordered` of the task's worker.
    read = {b"zset": client.zrange, b"list": client.lrange}.get(client.type(key))
    for stored in read(key, 0, -1) if read else ():
        _, member, state, result = backend.decode(stored)
        if member == task_id:
            failed = state in states.EXCEPTION_STATES
            return Answer(state, backend.exception_to_python(result) if failed else result, None)
    return None


def _in_links(existing: ExistingTask, backend: Any, task_id: str) -> Answer | None:
    # The mark comes after the value, and so is read before it.
    is_done = _has_run(_stored(backend, _id(task_id, "done")))
    if existing.returns_nothing and is_done:
        return Answer(states.SUCCESS, None)
    if (copy := _stored(backend, _id(task_id, "value"))).state == states.SUCCESS:
        return copy
    if is_done:
        return Answer(NOT_KEPT, None)
    return Answer(states.FAILURE, None, None) if _has_run(_stored(backend, _id(task_id, "failed"))) else None


def _may_ignore(existing: ExistingTask) -> bool:
    return not existing.is_apps_own or bool(existing.task.ignore_result)


def _route(existing: ExistingTask, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return the options that take a message where the task goes. Another queue may have no worker."""
    own = {} if existing.task is None else existing.task._get_exec_options()
    route = existing.app.amqp.router.route(own | existing.options, existing.name, args, kwargs, existing.task)
    names = ("queue", "exchange", "routing_key", "serializer")
    return {name: getattr(route[name], "name", route[name]) for name in names if route.get(name)}


def _mark(route: dict[str, Any], task_id: str, what: str, **options: Any) -> dict[str, Any]:
    options |= route | {"task_id": _id(task_id, what)}
    body = _call("celery.accumulate", route | {"ignore_result": True})
    return _call("celery.chord", options, header=[], body=body) | {"immutable": True}


def _call(task: str, options: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    return {"task": task, "args": [], "kwargs": kwargs, "options": options}


def _id(task_id: str, what: str) -> str:
    return str(uuid.uuid5(uuid.UUID(task_id), what))
